{{- if and (eq (include "podway.takesOver" .) "calico") (not .Values.uninstall) }}
{{- if lookup "apps/v1" "Deployment" "calico-system" "whisker" }}
# Calico's Whisker shows all flows with no login. Its operator closes it with a policy that Podway does not enforce.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "podway.metadata" "podway-whisker" | nindent 2 }}
  namespace: calico-system
spec:
  podSelector:
    matchLabels:
      k8s-app: whisker
  policyTypes: [Ingress]
{{- end }}
{{- end }}
