# Rendered from conf/chart by "make manifests". Change the chart, not this file.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podway
  labels:
    app.kubernetes.io/name: podway
    app.kubernetes.io/part-of: podway
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podway
  labels:
    app.kubernetes.io/name: podway
    app.kubernetes.io/part-of: podway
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
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [clusternetworkpolicies]
    verbs: [list, watch]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podway
  labels:
    app.kubernetes.io/name: podway
    app.kubernetes.io/part-of: podway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podway
subjects:
  - kind: ServiceAccount
    name: podway
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podway
  labels:
    app.kubernetes.io/name: podway
    app.kubernetes.io/part-of: podway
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
kind: Role
metadata:
  name: podway
  labels:
    app.kubernetes.io/name: podway
    app.kubernetes.io/part-of: podway
  namespace: kube-system
rules:
  # The service and pod ranges of a kubeadm cluster.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config]
    verbs: [get]
  # Whose answers count for a ClusterNetworkPolicy's domainNames.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podway
  labels:
    app.kubernetes.io/name: podway
    app.kubernetes.io/part-of: podway
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podway
subjects:
  - kind: ServiceAccount
    name: podway
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podway
  labels:
    app.kubernetes.io/name: podway
    app.kubernetes.io/part-of: podway
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podway
subjects:
  - kind: ServiceAccount
    name: podway
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podway
  labels:
    app.kubernetes.io/name: podway
    app.kubernetes.io/part-of: podway
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podway
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podway
        app.kubernetes.io/part-of: podway
    spec:
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      serviceAccountName: podway
      priorityClassName: "system-node-critical"
      tolerations:
        - operator: Exists
      terminationGracePeriodSeconds: 10
      securityContext:
        seccompProfile:
          type: RuntimeDefault
        seLinuxOptions:
          type: spc_t # may write to the node's folders
      containers:
        - name: podwayd
          args:
            - --mode=auto
            - --vxlan-port=4789
            - --encryption=off
            - --wireguard-port=51871
            - --masquerade=true
            - --masquerade-random-ports=true
            - --network-policy=true
            - --fast-path=true
            - --health-address=127.0.0.1:9762
            - --log-level=info
          image: "podway:0.3.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: PODWAY_CNI_CONF_DIR
              value: "/etc/cni/net.d"
            - name: PODWAY_CNI_BIN_DIR
              value: "/opt/cni/bin"
            - name: PODWAY_DATA_DIR
              value: "/var/lib/podway"
            - name: PODWAY_SYSCTL_DIR
              value: /host/proc/sys/net
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - NET_ADMIN # links, routes, nftables and sysctls
                - NET_RAW # path probes
                - DAC_OVERRIDE # some installers leave the CNI folders to another user
                - SYS_ADMIN # the fast path
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: cni-conf
              mountPath: "/etc/cni/net.d"
            - name: cni-bin
              mountPath: "/opt/cni/bin"
            - name: data
              mountPath: "/var/lib/podway"
            - name: run
              mountPath: /run/podway
            - name: sysctl
              mountPath: /host/proc/sys/net
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9762, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9762, path: /healthz}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
      volumes:
        - name: cni-conf
          hostPath: {path: "/etc/cni/net.d", type: DirectoryOrCreate}
        - name: cni-bin
          hostPath: {path: "/opt/cni/bin", type: DirectoryOrCreate}
        - name: data
          hostPath: {path: "/var/lib/podway", type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/podway, type: DirectoryOrCreate}
        # The container's own /proc/sys is read-only.
        - name: sysctl
          hostPath: {path: /proc/sys/net, type: Directory}
---
# RBAC cannot say "only your own Node" or "only these fields". This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podway
  labels:
    app.kubernetes.io/name: podway
    app.kubernetes.io/part-of: podway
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
        request.userInfo.username == 'system:serviceaccount:kube-system:podway' ||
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
        variables.newMetadata.all(k, k in ['annotations', 'managedFields'] || k in variables.oldMetadata) &&
        variables.oldMetadata.all(k, k in ['annotations', 'managedFields'] ||
          k in variables.newMetadata && variables.newMetadata[k] == variables.oldMetadata[k]) &&
        variables.newAnnotations.all(k, k in ['podway.github.io/node'] || k in variables.oldAnnotations) &&
        variables.oldAnnotations.all(k, k in ['podway.github.io/node'] ||
          k in variables.newAnnotations && variables.newAnnotations[k] == variables.oldAnnotations[k])
      message: podwayd may change no metadata but the annotation podway.github.io/node
      reason: Forbidden
    - expression: |-
        variables.isKubelet ||
        variables.newStatus.all(k, k in ['conditions'] || k in variables.oldStatus) &&
        variables.oldStatus.all(k, k in ['conditions'] ||
          k in variables.newStatus && variables.newStatus[k] == variables.oldStatus[k]) &&
        object.status.?conditions.orValue([]).filter(c, c.type != 'NetworkUnavailable') ==
          oldObject.status.?conditions.orValue([]).filter(c, c.type != 'NetworkUnavailable')
      message: podwayd may change no status but the condition NetworkUnavailable
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podway
  labels:
    app.kubernetes.io/name: podway
    app.kubernetes.io/part-of: podway
spec:
  policyName: podway
  validationActions: [Deny]
