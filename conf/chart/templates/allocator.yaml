{{- if and .Values.rangeAllocator.enabled (not .Values.uninstall) }}
{{- if not .Values.clusterCIDRs }}
{{- fail "rangeAllocator.enabled needs clusterCIDRs: one CIDR for each address family, such as [10.244.0.0/16]" }}
{{- end }}
{{- $name := "podway-allocator" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
  namespace: {{ .Release.Namespace }}
spec:
  replicas: 1
  strategy:
    type: Recreate
  {{- include "podway.clusterWidePod" (list $name .Values.rangeAllocator.resources .) | nindent 2 }}
          args:
            - allocate-ranges
            - --prefix-length-ipv4={{ int .Values.rangeAllocator.prefixLengthIPv4 }}
            - --prefix-length-ipv6={{ int .Values.rangeAllocator.prefixLengthIPv6 }}
            {{- include "podway.clusterArgs" . | nindent 12 }}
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
    verbs: [list, watch, patch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
{{ include "podway.binding" (list "ClusterRole" $name .Release.Namespace) }}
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
    - name: is-allocator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - {name: newMetadata, expression: dyn(object.metadata)}
    - {name: oldMetadata, expression: dyn(oldObject.metadata)}
    - {name: newSpec, expression: dyn(object.spec)}
    - {name: oldSpec, expression: dyn(oldObject.spec)}
  validations:
    - expression: |-
        {{- include "podway.sameExcept" (list "Metadata" "['managedFields']") | nindent 8 }} &&
        {{- include "podway.sameExcept" (list "Spec" "['podCIDR', 'podCIDRs']") | nindent 8 }}
      message: the range allocator may change nothing but a Node's pod ranges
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
