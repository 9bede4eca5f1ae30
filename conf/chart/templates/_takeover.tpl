{{- define "podway.takesOver" -}}
{{ if eq (.Values.takeOver | default "none") "flannel" }}true{{ end }}
{{- end }}

{{/* The annotations that podwayd may write, as a CEL list. */}}
{{- define "podway.ownAnnotations" -}}
['podway.github.io/node'
{{- if include "podway.takesOver" . }}
{{- range list "kube-subnet-manager" "backend-type" "backend-data" "backend-v6-data" "public-ip" "public-ipv6" -}}
, 'flannel.alpha.coreos.com/{{ . }}'
{{- end }}
{{- end -}}
]
{{- end }}

{{/*
The context for "podway.pod" in the daemon's DaemonSet. While taking over, that runs only on
the nodes that have been given to it, since flanneld has to stop first.
*/}}
{{- define "podway.onMovedNodes" -}}
{{- $selector := .Values.nodeSelector | default dict }}
{{- if include "podway.takesOver" . }}
{{- $selector = merge (dict "podway.github.io/network" "podway") $selector }}
{{- end -}}
{{ dict "Values" (dict "image" .Values.image "nodeSelector" $selector) | toYaml }}
{{- end }}
