# Two nodes, for "podwayd --cluster-file".
apiVersion: v1
kind: Node
metadata:
  name: node1
spec:
  podCIDRs: [10.244.1.0/24]
status:
  addresses:
    - type: InternalIP
      address: 192.168.1.11
---
apiVersion: v1
kind: Node
metadata:
  name: node2
spec:
  podCIDRs: [10.244.2.0/24]
status:
  addresses:
    - type: InternalIP
      address: 192.168.1.12
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata:
  name: kubernetes
spec:
  cidrs: [10.96.0.0/12]
