package owned

// ConnMarkGrant is the connection mark bits in which FastPathTable records the
// kind of link by which each direction of a flow enters the node.
const (
	ConnMarkGrantShift = 24
	ConnMarkGrant      = 0xf << ConnMarkGrantShift
)

// ConnMarkClosing is the connection mark bits in which the eBPF programs record
// the FINs and the RST that they carried past conntrack.
const (
	ConnMarkClosingShift = 28
	ConnMarkClosing      = 0x7 << ConnMarkClosingShift
)

// ConnMarkCarried is the connection mark bit with which the eBPF programs record
// that conntrack has missed a packet of a TCP connection.
const ConnMarkCarried = 1 << 31

// ConnMarkFastPath is all of the fast path's connection mark bits.
const ConnMarkFastPath = ConnMarkGrant | ConnMarkClosing | ConnMarkCarried

// FilterPriority is that of the tc filter which holds a program on a clsact qdisc.
const FilterPriority = Protocol

// The names of the eBPF programs on the ingress of links, which outlive the daemon.
const (
	PodProgram  = "podway_pod"  // on pods' veths
	NodeProgram = "podway_node" // on the uplink and the tunnel
)

// WatchedMap is the eBPF map through which "podwayctl capture" asks to see a pod's packets.
const WatchedMap = "podway_watched"

// TrackerMap is the eBPF map of TCP sequence numbers, which each daemon takes over from the one before.
const TrackerMap = "podway_tcp_1"

// FastPathSysctls returns the settings under /proc/sys/net that the fast path
// sets to 1. They stay when it goes, since flows that it carried need them.
func FastPathSysctls() []string {
	return []string{"netfilter/nf_conntrack_tcp_be_liberal", "netfilter/nf_conntrack_tcp_ignore_invalid_rst"}
}
