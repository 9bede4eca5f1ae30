package owned

import "path/filepath"

// EgressAnnotation on a Namespace gives the addresses with which its pods leave the cluster.
const EgressAnnotation = "podway.github.io/egress-address"

// These exist only while some Namespace has EgressAnnotation.
const (
	// EgressTunnel carries pods' packets to the holder of their address, and back. It shares Tunnel's UDP port.
	EgressTunnel = "pw-egress"
	EgressVNI    = 112113
	EgressTable  = "podway-egress"
	// EgressCopyTable repeats EgressTable's translations where "flush ruleset" cannot reach. It ends with the daemon.
	EgressCopyTable = "podway-egress-copy"
)

// EgressBeats is the Ethernet type of the beats on a LAN, and of the nodes' messages in EgressTunnel.
const EgressBeats = 0x88b6

// The priorities of EgressTable's base chains.
const (
	PriorityEgressTunnel    = priorityRaw        // at prerouting and output
	PriorityEgressSteer     = priorityFilter + 1 // at prerouting: after all destination NAT
	PriorityEgressTranslate = prioritySNAT - 15  // before any masquerade. EgressCopyTable has the next one.
	PriorityEgressGuard     = prioritySNAT + 50  // after all source NAT
)

// Packet mark bits, which last from prerouting to postrouting.
const (
	MarkEgressPass   = 0x1000 // the packet is routed as if its pod had no egress address
	MarkEgressReturn = 0x0200 // a reply that the holder sends back through EgressTunnel
)

// Connection mark bits. They also tell the fast path which tunnel the connection takes.
const (
	ConnMarkEgress  = 0x00100 // on the pod's node: the connection leaves the cluster
	ConnMarkRelayed = 0x20000 // on the holder: the connection is that of another node's pod
)

// The routing state of egress addresses. Each address has a table of its own above EgressTableBase.
const (
	EgressProtocol    = 114
	EgressReturnTable = 11220
	EgressTableBase   = 0x70000000

	RuleEgressReturn = 1121 // MarkEgressReturn: EgressReturnTable
	RuleEgressPass   = 1124 // MarkEgressPass: on to RuleEgressEnd
	RuleEgressPods   = 1125 // from a pod's link: the table of its address
	RuleEgressEnd    = 1126 // does nothing
)

// EgressSocket is where ADD waits until a pod's way out is in place.
func EgressSocket(dataDir string) string { return filepath.Join(RunDir(dataDir), "egress.sock") }
