# Lets every pod of a namespace ask the cluster's DNS. Like any egress policy, it closes all other egress.
# With NodeLocal DNS, add an ipBlock with the address that pods have in /etc/resolv.conf.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-dns
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to:
        # One peer: the pod must match both selectors.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
          podSelector:
            matchLabels:
              k8s-app: kube-dns
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
