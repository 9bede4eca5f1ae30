{{- if include "podway.hasAdmissionPolicy" . }}
# RBAC cannot say "only your own Node" or "only these fields". This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podway.metadata" "podway" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [nodes, nodes/status]
  matchConditions:
    - name: has-a-nodes-credentials
      expression: >-
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:podway' ||
        request.userInfo.username.startsWith('system:node:')
  variables:
    - {name: isKubelet, expression: "request.userInfo.username.startsWith('system:node:')"}
    - {name: newMetadata, expression: dyn(object.metadata)}
    - {name: oldMetadata, expression: dyn(oldObject.metadata)}
    - {name: newAnnotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: newStatus, expression: dyn(object.status)}
    - {name: oldStatus, expression: dyn(oldObject.status)}
  validations:
    - expression: >-
        object.?spec.?podCIDRs.orValue([]) == (oldObject == null ? [] : oldObject.?spec.?podCIDRs.orValue([])) &&
        variables.newAnnotations[?'podway.github.io/extra-ranges'].orValue('') ==
        (oldObject == null ? '' : variables.oldAnnotations[?'podway.github.io/extra-ranges'].orValue('')) &&
        variables.newAnnotations[?'podway.github.io/inherited'].orValue('') ==
        (oldObject == null ? '' : variables.oldAnnotations[?'podway.github.io/inherited'].orValue(''))
      message: a node may not choose its own pod range
      reason: Forbidden
    - expression: >-
        variables.isKubelet ||
        object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: podwayd may change only the Node that its pod runs on
      reason: Forbidden
    - expression: |-
        variables.isKubelet ||
        {{- include "podway.sameExcept" (list "Metadata" "['annotations', 'managedFields']") | nindent 8 }} &&
        {{- include "podway.sameExcept" (list "Annotations" (include "podway.ownAnnotations" .)) | nindent 8 }}
      message: podwayd may change no metadata but the annotation podway.github.io/node{{ if include "podway.speaksFlannel" . }} and flannel's{{ else if include "podway.takesOver" . }} and podway.github.io/returned{{ end }}
      reason: Forbidden
    - expression: |-
        variables.isKubelet ||
        {{- include "podway.sameExcept" (list "Status" "['conditions']") | nindent 8 }} &&
        object.status.?conditions.orValue([]).filter(c, c.type != 'NetworkUnavailable') ==
          oldObject.status.?conditions.orValue([]).filter(c, c.type != 'NetworkUnavailable')
      message: podwayd may change no status but the condition NetworkUnavailable
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "podway.metadata" "podway" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
spec:
  policyName: podway
  validationActions: [Deny]
{{- end }}
