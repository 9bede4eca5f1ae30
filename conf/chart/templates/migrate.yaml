{{- if and (include "podway.takesOver" .) (not .Values.uninstall) }}
# These pods only wait. Through them "podwayctl migrate" examines, tests and gives back a node without podwayd.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "podway.metadata" "podway-migrate" | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podway-migrate
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 100%
  template:
    metadata:
      labels:
        {{- include "podway.podLabels" (list "podway-migrate" .Values.podLabels) | nindent 8 }}
    spec:
      {{- include "podway.pod" . | nindent 6 }}
      serviceAccountName: podway
      priorityClassName: {{ dig "priorityClassName" "system-node-critical" .Values.AsMap | quote }}
      tolerations: {{- dig "tolerations" (list (dict "operator" "Exists")) .Values.AsMap | toYaml | nindent 8 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        seccompProfile:
          type: RuntimeDefault
        seLinuxOptions:
          type: spc_t # may write to the node's folders
      containers:
        - name: podwayd
          command: [podwayctl, idle]
          {{- include "podway.nodeAccess" . | nindent 10 }}
      volumes:
        {{- include "podway.volumes" . | nindent 8 }}
{{- end }}
