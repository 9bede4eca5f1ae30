apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podway.metadata" "podway" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podway.metadata" "podway" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # Podway's annotation and the NetworkUnavailable condition.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Events about an isolated pod or a policy live in its namespace.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  {{- /* Also with enforcement off, for the Event that says that policies are ignored. */}}
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [clusternetworkpolicies]
    verbs: [list, watch]
  {{- if include "podway.takesOver" . }}
  # The sandboxes and hostPorts of the other network's pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- end }}
  {{- if has (include "podway.takesOver" .) (list "canal" "calico") }}
  {{- include "podway.calicoPolicyRights" . | nindent 2 }}
  {{- end }}
  {{- if eq (include "podway.takesOver" .) "calico" }}
  {{- include "podway.calicoNetworkRights" . | nindent 2 }}
  {{- end }}
  {{- if include "podway.speaksFlannel" . }}
  # flannel's settings, for a node that never ran it.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-flannel-cfg, canal-config, rke2-canal-config]
    verbs: [get]
  {{- end }}
  {{- if (.Values.flows).enabled }}
  # The names of a flow's ends, and of the Service that was dialled.
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.networkPolicy.enabled }}
  # Services, since a pod's own node translates its connections to other nodes' NodePorts.
  - apiGroups: [""]
    resources: [namespaces, services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Why the runtime cannot start a node's first pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podway.metadata" "podway" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
{{ include "podway.binding" (list "ClusterRole" "podway" .Release.Namespace) }}
{{- include "podway.namespacedRights" (list "podway" .) }}
