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
  # The hostPorts of flannel's pods, and flannel's settings for a node that never ran it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-flannel-cfg]
    verbs: [get]
  {{- end }}
  {{- if .Values.networkPolicy.enabled }}
  - apiGroups: [""]
    resources: [namespaces]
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
