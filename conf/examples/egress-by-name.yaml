# Lets the pods of a namespace leave the cluster only for HTTPS to the names below.
# Their traffic to other pods, cluster DNS among them, is left to the NetworkPolicies.
# It needs the experimental definition, for "domainNames".
#
#   kubectl label namespace shop egress=by-name
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata:
  name: egress-by-name
spec:
  tier: Admin
  priority: 30
  subject:
    namespaces:
      matchLabels: {egress: by-name}
  egress:
    - name: pods
      action: Pass
      to:
        - namespaces: {}
    - name: vendors
      action: Accept
      to:
        - domainNames: [api.example.com, "*.example.org"]
      protocols:
        - tcp: {destinationPort: {number: 443}}
    - name: all-else
      action: Deny
      to:
        - networks: [0.0.0.0/0, "::/0"]
