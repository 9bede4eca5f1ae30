{{- if and (or .Values.growCIDRs (.Values.loadBalancer).cidrs) (not .Values.uninstall) }}
{{- $name := "podway-controller" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ (.Values.controller).replicas | default 1 | int }}
  {{- include "podway.clusterWidePod" (list $name (.Values.controller).resources .) | nindent 2 }}
          args:
            - controller
            - --lease-namespace={{ .Release.Namespace }}
            {{- range .Values.growCIDRs }}
            - --grow-cidr={{ . }}
            {{- end }}
            {{- range (.Values.loadBalancer).cidrs }}
            - {{ print "--load-balancer-cidr=" . | quote }}
            {{- end }}
            {{- include "podway.commonArgs" . | nindent 12 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  {{- if .Values.growCIDRs }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  {{- end }}
  {{- if (.Values.loadBalancer).cidrs }}
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  # An Event about a Service lives in its namespace.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
{{ include "podway.binding" (list "ClusterRole" $name .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podway.metadata" "podway-controller-lease" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podway.metadata" "podway-controller-lease" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podway-controller-lease}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- include "podway.namespacedRights" (list $name .) }}
{{- if include "podway.hasAdmissionPolicy" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
  matchConditions:
    - name: is-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - {name: newMetadata, expression: dyn(object.metadata)}
    - {name: oldMetadata, expression: dyn(oldObject.metadata)}
    - {name: newAnnotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    - expression: |-
        object.spec == oldObject.spec &&
        {{- include "podway.sameExcept" (list "Metadata" "['annotations', 'managedFields']") | nindent 8 }} &&
        {{- include "podway.sameExcept" (list "Annotations" "['podway.github.io/extra-ranges']") | nindent 8 }}
      message: the controller may change nothing of a Node but its extra ranges
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
