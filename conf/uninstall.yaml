# Rendered from conf/chart by "make manifests". Change the chart, not this file.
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
      maxUnavailable: 100%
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
      # The pod turns ready only after the first container has succeeded.
      initContainers:
        - name: uninstall
          command: [podwayctl, uninstall]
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
      containers:
        # It has the daemon's name and answers the daemon's probes, since an apply removes only what the same tool wrote.
        - name: podwayd
          command: [podwayctl, uninstall, --stay]
          args:
            - --health-address=127.0.0.1:9762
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
