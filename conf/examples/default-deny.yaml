# Closes every pod of a namespace, both ways. Only a pod's own node still reaches it, so probes pass.
# The allow-*.yaml files beside this one open what most namespaces need.
#
#   kubectl -n NAMESPACE apply -f default-deny.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default-deny
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
