{{- with .Values.metrics }}
{{- if and (or .podMonitor.enabled .alerts.enabled) (not .enabled) }}
{{- fail "metrics.podMonitor and metrics.alerts need metrics.enabled" }}
{{- end }}
{{- if .podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "podway.metadata" "podway" | nindent 2 }}
    {{- with .podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  namespace: {{ $.Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podway
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .podMonitor.interval }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "podway.metadata" "podway" | nindent 2 }}
    {{- with .alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  namespace: {{ $.Release.Namespace }}
spec:
  {{- $.Files.Get "alerts.yaml" | replace "> 0.9" (print "> " .alerts.rangeFullRatio) | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.metrics.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podway.metadata" "podway-dashboard" | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
data:
  podway.json: |
    {{- $.Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
