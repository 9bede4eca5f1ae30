{{- if (.Values.loadBalancer).cidrs }}
{{- range .Values.loadBalancer.cidrs }}{{ include "podway.checkRange" (list "loadBalancer.cidrs" .) }}{{ end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podway.metadata" "podway-load-balancer" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podway.metadata" "podway-load-balancer" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podway-load-balancer
subjects:
  - kind: ServiceAccount
    name: podway
    namespace: {{ .Release.Namespace }}
{{- end }}
