package owned

// ServicesTable is the Service proxy's nftables table. It is the daemon's, and exists only with --service-proxy.
const ServicesTable = "podway-services"

// The priorities of ServicesTable. Each comes before kube-proxy's, whose rules so never see a Service of Podway's.
const (
	PriorityServices          = priorityDNAT - 5 // prerouting and output
	PriorityServiceMasquerade = prioritySNAT - 5 // postrouting
)

// MarkMasquerade is the packet mark bit that asks for masquerade. It is the one that other
// software leaves to kube-proxy.
const MarkMasquerade = 0x4000
