{{/*
A Deployment's selector and pod, up to the container's arguments, for a process
that serves the whole cluster. Takes its name, its resources and the chart's context.
*/}}
{{- define "podway.clusterWidePod" -}}
{{- $name := index . 0 }}{{ $resources := index . 1 }}{{ with index . 2 -}}
selector:
  matchLabels:
    app.kubernetes.io/name: {{ $name }}
template:
  metadata:
    labels:
      {{- include "podway.podLabels" (list $name .Values.podLabels) | nindent 6 }}
  spec:
    {{- include "podway.pod" . | nindent 4 }}
    serviceAccountName: {{ $name }}
    priorityClassName: system-cluster-critical
    # It starts on a node that has no network yet, and leaves one that is unreachable.
    tolerations:
      - {key: node.kubernetes.io/not-ready, operator: Exists}
      - {key: node.kubernetes.io/network-unavailable, operator: Exists}
      - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      - {key: CriticalAddonsOnly, operator: Exists}
    securityContext:
      runAsNonRoot: true
      runAsUser: 65534
      runAsGroup: 65534
      seccompProfile:
        type: RuntimeDefault
    containers:
      - name: {{ trimPrefix "podway-" $name }}
        {{- include "podway.image" . | nindent 8 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        resources: {{- toYaml $resources | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
{{- end }}
