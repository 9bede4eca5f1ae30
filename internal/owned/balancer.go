package owned

// BalancerTable drops packets to LoadBalancer addresses that no Service has taken, and marks the connections whose
// replies must leave by another link than the default route's. It exists only with --load-balancer-cidr.
const BalancerTable = "podway-balancer"

// The priorities of BalancerTable's base chains.
const (
	PriorityBalancerMark    = priorityDNAT - 50   // at prerouting and output: after conntrack, before any NAT
	PriorityBalancerForward = priorityFilter - 11 // before NodeTable
)

// MarkReplyLink is the packet and connection mark bits that hold the number of the link by which a connection to a
// LoadBalancer address came in. MarkRequest is the packet mark bit of that connection's requests.
const (
	MarkReplyLinkShift = 4
	MarkReplyLink      = 0x7 << MarkReplyLinkShift
	MarkRequest        = 0x80
)

// The routing state that sends those replies out. The table of link number N is ReplyTableBase+N.
const (
	ReplyProtocol  = 113
	ReplyTableBase = 11210
	RuleRequests   = 1128 // a marked request: the main table
	RuleReplies    = 1129 // a marked reply: its link's table
)

// BalancerARPTable, of family netdev, answers ARP while the daemon of a node that is alone on its link restarts.
const BalancerARPTable = "podway-balancer-arp"

// BalancerFile is in the data folder, and has the settings that Services' addresses rely on.
const BalancerFile = "load-balancer-settings.json"

// RestoredCondition, in a Service's status, has the addresses that the controller last took back from another program.
const RestoredCondition = "podway.github.io/AddressesRestored"

// BalancerBeats is the Ethernet type of the election's beats. IEEE 802 sets it aside for local use.
const BalancerBeats = 0x88b5
