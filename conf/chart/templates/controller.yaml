{{- $allocates := .Values.rangeAllocator.enabled }}
{{- $calico := eq (include "podway.takesOver" .) "calico" }}
{{- if and (or $allocates $calico .Values.growCIDRs (.Values.loadBalancer).cidrs) (not .Values.uninstall) }}
{{- if and $allocates (not .Values.clusterCIDRs) }}
{{- fail "rangeAllocator.enabled needs clusterCIDRs: one CIDR for each address family, such as [10.244.0.0/16]" }}
{{- end }}
{{- $name := "podway-controller" }}
{{- $resources := (and $allocates .Values.rangeAllocator.resources) | default (.Values.controller).resources }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podway.metadata" $name | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ (.Values.controller).replicas | default 1 | int }}
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  template:
    metadata:
      labels:
        {{- include "podway.podLabels" (list $name .Values.podLabels) | nindent 8 }}
    spec:
      {{- include "podway.pod" . | nindent 6 }}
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
        - name: controller
          {{- include "podway.image" . | nindent 10 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources: {{- toYaml $resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - controller
            - --lease-namespace={{ .Release.Namespace }}
            {{- if $allocates }}
            {{- range .Values.clusterCIDRs }}
            - --cluster-cidr={{ . }}
            {{- end }}
            - --prefix-length-ipv4={{ int .Values.rangeAllocator.prefixLengthIPv4 }}
            - --prefix-length-ipv6={{ int .Values.rangeAllocator.prefixLengthIPv6 }}
            {{- end }}
            {{- range .Values.growCIDRs }}
            - --grow-cidr={{ . }}
            {{- end }}
            {{- range (.Values.loadBalancer).cidrs }}
            - {{ print "--load-balancer-cidr=" . | quote }}
            {{- end }}
            {{- if $calico }}
            - --take-over=calico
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
  {{- if $calico }}
  {{- include "podway.calicoRights" . | nindent 2 }}
  {{- end }}
  {{- if or $allocates $calico .Values.growCIDRs }}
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
    - {name: newSpec, expression: dyn(object.spec)}
    - {name: oldSpec, expression: dyn(oldObject.spec)}
  validations:
    - expression: |-
        {{- $spec := ternary "['podCIDR', 'podCIDRs']" "[]" $allocates }}
        {{- $keys := ternary (list "podway.github.io/extra-ranges") list (not (empty .Values.growCIDRs)) }}
        {{- if $calico }}
        {{- $keys = concat $keys (list "podway.github.io/inherited" "podway.github.io/returned") }}
        {{- range list "IPv4Address" "IPv4VXLANTunnelAddr" "IPv6Address" "IPv6VXLANTunnelAddr" }}
        {{- $keys = append $keys (print "projectcalico.org/" .) }}
        {{- end }}
        {{- end }}
        {{- $annotations := toJson $keys }}
        {{- include "podway.sameExcept" (list "Spec" $spec) | nindent 8 }} &&
        {{- include "podway.sameExcept" (list "Metadata" "['annotations', 'managedFields']") | nindent 8 }} &&
        {{- include "podway.sameExcept" (list "Annotations" $annotations) | nindent 8 }}
      message: the controller may change nothing of a Node but the pod ranges that its tasks give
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
