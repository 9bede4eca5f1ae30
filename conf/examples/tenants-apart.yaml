# Keeps the pods of the tenant "red" apart from those of all other tenants, whatever NetworkPolicies a tenant writes.
# A tenant is the namespaces that have one value of the label "tenant". Apply one copy for each tenant.
# Namespaces without the label, such as kube-system, are left to the NetworkPolicies.
# Give tenants no right to change the labels of their Namespaces.
#
#   kubectl label namespace shop tenant=red
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata:
  name: tenant-red
spec:
  tier: Admin
  priority: 20
  subject:
    namespaces:
      matchLabels: {tenant: red}
  ingress:
    - name: other-tenants
      action: Deny
      from:
        - namespaces:
            matchExpressions:
              - {key: tenant, operator: Exists}
              - {key: tenant, operator: NotIn, values: [red]}
  egress:
    - name: other-tenants
      action: Deny
      to:
        - namespaces:
            matchExpressions:
              - {key: tenant, operator: Exists}
              - {key: tenant, operator: NotIn, values: [red]}
