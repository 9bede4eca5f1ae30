{{- if include "podway.serviceProxy" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podway.metadata" "podway-services" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Their hostPorts, which no externalIP may capture. They are watched only while an externalIP is a node's address.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Events about a Service live in its namespace.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podway.metadata" "podway-services" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podway-services
subjects:
  - kind: ServiceAccount
    name: podway
    namespace: {{ .Release.Namespace }}
{{- end }}
