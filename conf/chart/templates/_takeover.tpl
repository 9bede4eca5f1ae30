{{/* The network that is being taken over, or nothing. */}}
{{- define "podway.takesOver" -}}
{{ if ne (.Values.takeOver | default "none") "none" }}{{ .Values.takeOver }}{{ end }}
{{- end }}

{{/* Whether flanneld joins that network's nodes. */}}
{{- define "podway.speaksFlannel" -}}
{{ if has .Values.takeOver (list "flannel" "canal") }}true{{ end }}
{{- end }}

{{/* The folders in which that network keeps its state, by the names of their volumes. */}}
{{- define "podway.takeOverFolders" -}}
{{- if include "podway.takesOver" . }}
cni-state: /var/lib/cni
{{- end }}
{{- if include "podway.speaksFlannel" . }}
flannel-run: /run/flannel
{{- end }}
{{- if eq (include "podway.takesOver" .) "flannel" }}
k3s-config: /var/lib/rancher/k3s/agent/etc
{{- end }}
{{- end }}

{{/* The rights to find what Felix enforces and Podway would not. Under Canal, podwayd has them. */}}
{{- define "podway.calicoPolicyRights" -}}
- apiGroups: [crd.projectcalico.org]
  resources: [networkpolicies, globalnetworkpolicies, hostendpoints, felixconfigurations]
  verbs: [list]
- apiGroups: [policy.networking.k8s.io]
  resources: [adminnetworkpolicies, baselineadminnetworkpolicies]
  verbs: [list]
{{- end }}

{{/* The rights to find what else of Calico's Podway cannot carry on with. */}}
{{- define "podway.calicoNetworkRights" -}}
- apiGroups: [crd.projectcalico.org]
  resources: [ippools, bgppeers, bgpconfigurations, ipreservations]
  verbs: [list]
{{- end }}

{{/* The controller's rights to share Calico's addresses, and to warn of its policies. */}}
{{- define "podway.calicoRights" -}}
- apiGroups: [crd.projectcalico.org]
  resources: [ipamblocks]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [crd.projectcalico.org]
  resources: [ippools]
  verbs: [list, watch, create, delete]
- apiGroups: [crd.projectcalico.org]
  resources: [networkpolicies, globalnetworkpolicies]
  verbs: [list, watch]
# The addresses that are still in use on a node that has returned.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- end }}

{{/* The annotations that podwayd may write, as a CEL list. */}}
{{- define "podway.ownAnnotations" -}}
['podway.github.io/node'
{{- if eq (include "podway.takesOver" .) "calico" }}, 'podway.github.io/returned'{{ end }}
{{- if include "podway.speaksFlannel" . }}
{{- range list "kube-subnet-manager" "backend-type" "backend-data" "backend-v6-data" "public-ip" "public-ipv6" -}}
, 'flannel.alpha.coreos.com/{{ . }}'
{{- end }}
{{- end -}}
]
{{- end }}

{{/*
The context for "podway.pod" in the daemon's DaemonSet. While taking over, that runs only on
the nodes that have been given to it.
*/}}
{{- define "podway.onMovedNodes" -}}
{{- $selector := .Values.nodeSelector | default dict }}
{{- if include "podway.takesOver" . }}
{{- $selector = merge (dict "podway.github.io/network" "podway") $selector }}
{{- end -}}
{{ dict "Values" (dict "image" .Values.image "nodeSelector" $selector) | toYaml }}
{{- end }}
