package owned

// ServicesTable is the Service proxy's nftables table. It is the daemon's, and exists only with --service-proxy.
const ServicesTable = "podway-services"

// MarkMasquerade is the packet mark bit that asks for masquerade. It is the one that other
// software leaves to kube-proxy.
const MarkMasquerade = 0x4000

// ServiceProxyFile is in the data folder while the Service proxy is in charge of the node's Services.
const ServiceProxyFile = "service-proxy.json"
