apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: coredns, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  # The lab has no upstream resolver.
  Corefile: |
    .:53 {
      errors
      ready
      kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
      }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      serviceAccountName: coredns
      dnsPolicy: Default
      terminationGracePeriodSeconds: 1
      containers:
        - name: coredns
          image: tester:lab
          command: [/coredns, -conf, /etc/coredns/Corefile]
          readinessProbe: {httpGet: {port: 8181, path: /ready}, periodSeconds: 1, timeoutSeconds: 10}
          volumeMounts: [{name: program, mountPath: /coredns, readOnly: true}, {name: config, mountPath: /etc/coredns}]
      volumes:
        - {name: program, hostPath: {path: "$PROGRAM", type: File}}
        - {name: config, configMap: {name: coredns}}
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  selector: {k8s-app: kube-dns}
  clusterIP: "$ADDRESS"
  ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]
