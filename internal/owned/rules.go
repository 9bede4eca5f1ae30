package owned

// Priorities of all routing rules: after the kernel's local table and VRFs, and
// before those of VPNs, such as Tailscale's at 5270.
const (
	RuleProbes       = 1120 // from a range's first address: ProbeTable
	RuleReturn       = 1120 // between the two halves of a return to Calico: ReturnTable
	RulePeers        = 1121 // from this node's pods: PeerTable
	RulePods         = 1122 // to any pod: the main table
	RuleTunnelOnLink = 1122 // the tunnel's outer packets: TunnelTable
	RuleTunnel       = 1123 // the tunnel's other outer packets: the main table
)
