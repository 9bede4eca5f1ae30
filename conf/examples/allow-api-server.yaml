# Lets every pod of a namespace reach the API server. Like any egress policy, it closes all other egress.
#
# A policy sees a connection after kube-proxy has translated it, so the ClusterIP and port 443 match nothing.
# Put in the addresses and the port that this prints:
#
#   kubectl -n default get endpointslice kubernetes
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-api-server
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock: {cidr: 192.168.0.10/32}
      ports:
        - {protocol: TCP, port: 6443}
