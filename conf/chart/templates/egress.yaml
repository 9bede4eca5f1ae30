{{- /* If an upgrade loses the value, the rights stay for as long as a Namespace has the annotation. */}}
{{- $inUse := false }}
{{- if and (not (.Values.egress).cidrs) (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "podway-egress") }}
{{- range (lookup "v1" "Namespace" "" "").items }}
{{- if hasKey (.metadata.annotations | default dict) "podway.github.io/egress-address" }}{{ $inUse = true }}{{ end }}
{{- end }}
{{- end }}
{{- if or (.Values.egress).cidrs $inUse }}
{{- range (.Values.egress).cidrs }}{{ include "podway.checkRange" (list "egress.cidrs" .) }}{{ end }}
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
