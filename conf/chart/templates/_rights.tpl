{{/*
The rights inside namespaces that the daemon and the controller share: to
report on Nodes, and to find the service range where the API has no ServiceCIDRs.
Takes the service account's name and the chart's context.
*/}}
{{- define "podway.namespacedRights" }}
{{- $name := index . 0 }}{{ $binding := include "podway.binding" (list "Role" $name (index . 1).Release.Namespace) }}
{{- $keep := include "podway.keepUntilTakenOver" (index . 1) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- $keep }}
  namespace: default
rules:
  # Events about Nodes live in this namespace.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # A hint at the service range, where the API has no ServiceCIDRs.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- $keep }}
  namespace: default
{{ $binding }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- $keep }}
  namespace: kube-system
rules:
  # The service and pod ranges of a kubeadm cluster.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config]
    verbs: [get]
  {{- if and (eq $name "podway") (index . 1).Values.networkPolicy.enabled }}
  # Whose answers count for a ClusterNetworkPolicy's domainNames.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- $keep }}
  namespace: kube-system
{{ $binding }}
{{- end }}
