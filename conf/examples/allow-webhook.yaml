# Lets the API server call a webhook: the pods with the label app=webhook, at their container port "webhook".
#
# The API server uses its node's network, so no selector matches it. Put in the InternalIP of each
# control-plane node, which matches on the direct path and in the tunnel alike:
#
#   kubectl get nodes -l node-role.kubernetes.io/control-plane -o wide
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-webhook
spec:
  podSelector:
    matchLabels:
      app: webhook
  policyTypes: [Ingress]
  ingress:
    - from:
        - ipBlock: {cidr: 192.168.0.10/32}
      ports:
        - {protocol: TCP, port: webhook}
