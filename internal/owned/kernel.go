// Package owned names everything that Podway creates on a node, so that the
// plugin, the daemon and the uninstaller agree on it. It touches nothing.
package owned

// Protocol marks Podway's routes and routing rules.
const Protocol = 112

// Link names. All of them start with LinkPrefix.
const (
	LinkPrefix    = "pw"
	PodLinkPrefix = "pwv" // the host end of a pod's veth
	ShaperPrefix  = "pwi" // the ifb device that limits what a pod sends
	Tunnel        = "pw-vxlan"
	WireGuard     = "pw-wg"
)

// LeavingGroup is the link group of the veths that DEL wants gone.
const LeavingGroup = 112000112

// The nftables tables, all of family inet.
const (
	NodeTable     = "podway"        // masquerade and tunnel filters; the daemon's
	PodsTable     = "podway-pods"   // source checks and hostPorts; rendered from the attachments
	PolicyTable   = "podway-policy" // NetworkPolicy; the daemon's, and only while a policy exists
	FastPathTable = "podway-fast"   // hands flows to the fast path; the daemon's
	// PolicyCopyTable repeats PolicyTable where "flush ruleset" cannot reach. It ends with the daemon.
	PolicyCopyTable = "podway-policy-copy"
)

// Tables lists all of Podway's nftables tables.
func Tables() []string {
	return []string{
		NodeTable, PodsTable, PolicyTable, PolicyCopyTable, PolicyDryRunTable, PolicyDNSTable, FastPathTable,
		ServicesTable, BalancerTable, IsolateTable, DisconnectTable, EgressTable, EgressCopyTable,
	}
}

// MarkUnderlay is the packet mark bit that keeps a packet out of PeerTable, so
// that it is answered on the underlay. kube-proxy has 0x4000 and 0x8000.
const MarkUnderlay = 0x0400

// Routing tables.
const (
	PeerTable   = 11200 // peers' node addresses, as pods reach them
	ProbeTable  = 11201 // peers' probe addresses, always on the underlay
	TunnelTable = 11202 // the uplink's subnets, as the tunnel's outer packets reach them
	ReturnTable = 11209 // peers' pods, while Calico rewrites the main table in a return
)

// VNI is the network identifier of the tunnel.
const VNI = 112
