package owned

// ServicesTable is the Service proxy's nftables table. It is the daemon's, and exists only with --service-proxy.
const ServicesTable = "podway-services"

// MarkMasquerade is the packet mark bit that asks for masquerade. It is the one that other
// software leaves to kube-proxy.
const MarkMasquerade = 0x4000
