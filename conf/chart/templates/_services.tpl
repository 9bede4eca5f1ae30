{{/* "helm upgrade --reuse-values" from a release without the value leaves it unset. */}}
{{- define "podway.serviceProxy" -}}
{{ if dig "serviceProxy" "enabled" false .Values.AsMap }}true{{ end }}
{{- end }}

{{- define "podway.serviceProxyArgs" -}}
{{- if dig "serviceProxy" "removeRules" false .Values.AsMap }}
{{- if include "podway.serviceProxy" . }}
{{- fail "serviceProxy.removeRules is for turning the Service proxy off: set it or serviceProxy.enabled to false" }}
{{- end }}
- --remove-service-rules=true
{{- end }}
{{- if include "podway.serviceProxy" . }}
- --service-proxy=true
- {{ print "--service-health-address=" (dig "healthAddress" ":10256" .Values.serviceProxy) | quote }}
{{- range .Values.serviceProxy.nodePortCIDRs }}
- --node-port-cidr={{ . }}
{{- end }}
{{- end }}
{{- end }}

{{/*
With no kube-proxy, the daemon takes the API server's address from the kubelet's kubeconfig.
The volumes have no type, since a node has at most one of these files.
*/}}
{{- define "podway.kubeletConfigs" -}}
{{- if and (include "podway.serviceProxy" .) (not .Values.apiServer) }}
kubeadm: /etc/kubernetes/kubelet.conf
k3s: /var/lib/rancher/k3s/agent/kubelet.kubeconfig
{{- end }}
{{- end }}

{{- define "podway.kubeletConfigMounts" -}}
{{- range $name, $path := include "podway.kubeletConfigs" . | fromYaml }}
- {name: {{ $name }}, mountPath: {{ $path }}, readOnly: true}
{{- end }}
{{- end }}

{{- define "podway.kubeletConfigVolumes" -}}
{{- range $name, $path := include "podway.kubeletConfigs" . | fromYaml }}
- {name: {{ $name }}, hostPath: {path: {{ $path }}}}
{{- end }}
{{- end }}
