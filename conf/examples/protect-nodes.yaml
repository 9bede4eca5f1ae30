# Keeps the pods of all tenants off the nodes' own ports, such as SSH and the kubelet's, and off link-local addresses,
# where clouds serve a node's credentials. NodePorts and hostPorts keep working, since policy sees the pod behind them.
# A tenant is a namespace with the label "tenant". It needs the experimental definition, for "nodes".
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata:
  name: protect-nodes
spec:
  tier: Admin
  priority: 10
  subject:
    namespaces:
      matchExpressions:
        - {key: tenant, operator: Exists}
  egress:
    # The API server runs on the network of its nodes. Pass leaves it to the NetworkPolicies.
    - name: api-server
      action: Pass
      to:
        - nodes:
            matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      protocols:
        - tcp: {destinationPort: {number: 6443}}
    # With NodeLocal DNS, add a rule here that passes port 53 of its address.
    - name: nodes
      action: Deny
      to:
        - nodes: {}
    - name: link-local
      action: Deny
      to:
        - networks: [169.254.0.0/16, "fe80::/10"]
