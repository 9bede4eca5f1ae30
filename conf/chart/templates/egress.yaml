{{- if (.Values.egress).cidrs }}
{{- range .Values.egress.cidrs }}{{ include "podway.checkRange" (list "egress.cidrs" .) }}{{ end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podway.metadata" "podway-egress" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podway.metadata" "podway-egress" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podway-egress
subjects:
  - kind: ServiceAccount
    name: podway
    namespace: {{ .Release.Namespace }}
{{- end }}
