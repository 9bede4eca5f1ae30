# The defaults need no edit on a cluster that gives each Node a pod range.

image:
  repository: podway
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:... It pins the image, and the tag is then only for readers.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The API server's real URL, such as https://192.168.0.10:6443. Set it where the
# ClusterIP of the "kubernetes" Service does not work before the pod network does.
apiServer: ""

cni:
  # The node's folders, as the container runtime is configured.
  confDir: /etc/cni/net.d
  binDir: /opt/cni/bin
  # The config's cniVersion. Empty suits containerd 1.6 and later.
  version: ""

# The node's folder for leases and attachment records.
dataDir: /var/lib/podway

# auto, direct or vxlan.
mode: auto
vxlanPort: 4789
# The interface between nodes, the pods' MTU and the cluster's ranges. Empty or 0 means discovered.
iface: ""
mtu: 0
serviceCIDRs: []
clusterCIDRs: []
# Space from which a controller gives nodes more ranges as they fill. No other allocator may use it.
growCIDRs: []

masquerade:
  enabled: true
  # Destinations outside the cluster that see the pod's own address.
  exceptCIDRs: []
  randomPorts: true

networkPolicy:
  enabled: true
  # Refuse nothing, and let "podwayctl drops" show what the policies would.
  dryRun: false
  # Addresses whose DNS answers count for domainNames beside those of kube-dns, as of NodeLocal DNS.
  clusterDNS: []

# Serves Services, in place of kube-proxy.
serviceProxy:
  enabled: false
  # Opens NodePorts only on the node's addresses in these ranges. Empty means all but loopback.
  nodePortCIDRs: []
  # Where load balancers check the node. Empty for nowhere.
  healthAddress: ":10256"
  # With enabled: false, removes the proxy's rules even where no kube-proxy runs. For a move to another proxy.
  removeRules: false

fastPath:
  enabled: true
  # Granted only while the fast path is enabled. BPF and PERFMON are not enough: the
  # kernel asks for SYS_ADMIN to call into the conntrack module and to find a program by ID.
  capabilities: [SYS_ADMIN]

# Records the connections of pods, for "podwayctl flows" and "podwayctl map". See docs/flows.md.
flows:
  enabled: false
  # The most that the history takes in each node's data folder.
  historyMiB: 64

encryption:
  # "off", permissive or wireguard. On a running cluster, go through permissive.
  type: "off"
  port: 51871
  # Mounts /dev/net/tun, for kernels without WireGuard. The node must have that device.
  userspace: true

loadBalancer:
  # Addresses for LoadBalancer Services, each a prefix or FIRST-LAST. See docs/load-balancer.md.
  cidrs: []
  # For turning cidrs or BGP off on purpose while Services still have addresses.
  releaseAddresses: false

egress:
  # Addresses with which namespaces may leave the cluster, each a prefix or FIRST-LAST. See docs/egress.md.
  cidrs: []

# See docs/bgp.md.
bgp:
  # The nodes' AS number. 0 means no BGP.
  asn: 0
  # Each is ADDRESS=ASN.
  peers: []
  communities: []
  # The name of a Secret with the key "password".
  passwordSecret: ""
  holdTime: 9s
  gracefulRestart: true

# debug, info, warn or error.
logLevel: info
# Serves the probes, on the node's loopback address.
healthPort: 9762

metrics:
  # Serves /metrics on the node's address, without authentication.
  enabled: false
  port: 9763
  # These two need the Prometheus operator. The labels are those that your Prometheus selects.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # The share of a node's addresses at which its range counts as nearly full.
    rangeFullRatio: 0.9
  # A ConfigMap with a Grafana dashboard. The label is the one that Grafana's sidecar looks for.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
    # Empty means Podway's own.
    namespace: ""

# Limits what Podway's service accounts can change on a Node. It is left out before Kubernetes 1.30.
admissionPolicy:
  enabled: true

# Gives each Node that has no pod range one from clusterCIDRs. Leave it off where
# kube-controller-manager or a cloud provider assigns ranges.
rangeAllocator:
  enabled: false
  prefixLengthIPv4: 24
  prefixLengthIPv6: 64
  # If set, these take the place of controller.resources.
  resources: {}

# The cluster-wide process, which runs only if another value needs it.
controller:
  replicas: 1
  resources:
    requests:
      cpu: 10m
      memory: 32Mi

# "flannel", "canal" or "calico" prepares for "podwayctl migrate", which takes over a running cluster. The daemon
# then runs only on the nodes that have moved. See docs/migration.md.
takeOver: none

# Replaces the daemon with a pod that removes Podway from its node.
uninstall: false

resources:
  requests:
    cpu: 50m
    memory: 64Mi
# How many nodes are upgraded at once: a number or a percentage.
maxUnavailable: 10%
# As in a DaemonSet. With "type: OnDelete" a node is upgraded when you delete its pod.
updateStrategy:
  type: RollingUpdate
# How long an upgraded node must stay ready before the next one follows.
minReadySeconds: 0
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# A node without its daemon has no pod network, whatever its taints.
tolerations:
  - operator: Exists
podLabels: {}
podAnnotations: {}
extraArgs: []
# As a container's "env".
extraEnv: []
