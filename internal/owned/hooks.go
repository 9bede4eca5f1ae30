package owned

import "math"

// The priorities that nft knows by name.
const (
	priorityRaw    = -300
	priorityDNAT   = -100
	priorityFilter = 0
	prioritySNAT   = 100
)

// The priority of every base chain of Podway's tables, by hook, in the order that a packet meets them.
const (
	// Prerouting.
	PrioritySourceCheck     = priorityRaw       // PodsTable: a pod sends only from its own addresses
	PriorityArrive          = priorityRaw       // NodeTable: before conntrack sees the tunnel's packets
	PriorityForeignTunnel   = priorityRaw       // TakeOverTable
	PriorityPin             = priorityDNAT - 99 // PinTable: right after conntrack
	PriorityServices        = priorityDNAT - 5  // ServicesTable, at output too: kube-proxy never sees its Services
	PriorityPolicyNodePorts = priorityDNAT - 4  // PolicyTable: before kube-proxy
	PriorityOldHostPorts    = priorityDNAT - 1  // TakeOverTable: before the rules that portmap left
	PriorityHostPorts       = priorityDNAT + 1  // PodsTable, at output too: after kube-proxy, as "portmap" is
	PriorityPolicyHostPorts = priorityDNAT + 2  // PolicyTable: after kube-proxy
	PriorityBeforeRouting   = priorityFilter    // NodeTable: after all destination NAT

	// Input and forward.
	PriorityIsolate       = priorityFilter - 21 // IsolateTable, at output too
	PriorityDisconnect    = priorityFilter - 20 // DisconnectTable
	PriorityNodeFilter    = priorityFilter - 10 // NodeTable
	PriorityPolicyEgress  = priorityFilter - 2  // PolicyTable: after destination NAT, before the host's firewall
	PriorityPolicyIngress = priorityFilter - 1  // PolicyTable
	PriorityPolicyInput   = prioritySNAT + 10   // PolicyTable, at input alone: after IPVS has chosen a backend

	// Output.
	PriorityUntrackTunnel = priorityRaw // NodeTable

	// Postrouting.
	PriorityPolicyLeaveEgress  = prioritySNAT - 20  // PolicyTable: judges what IPVS sends, before any source NAT
	PriorityPolicyLeaveIngress = prioritySNAT - 19  // PolicyTable
	PriorityPolicyKeepSource   = prioritySNAT - 10  // PolicyTable: before kube-proxy masquerades
	PriorityServiceMasquerade  = prioritySNAT - 5   // ServicesTable: before kube-proxy
	PriorityKeepSource         = prioritySNAT - 1   // NodeTable: before another network's masquerade
	PriorityHairpin            = prioritySNAT + 1   // PodsTable
	PriorityMasquerade         = prioritySNAT + 5   // NodeTable: after kube-proxy, which must get to clear its mark
	PriorityLeave              = prioritySNAT + 100 // NodeTable: after all source NAT
	PriorityPolicyDNS          = prioritySNAT + 101 // PolicyDNSTable: an answer has the source that the pod asked
	PriorityFastPath           = math.MaxInt32 - 1  // FastPathTable: only conntrack's confirmation comes later
)

// PolicyCopyTable and PolicyDryRunTable have chains of PolicyTable, at priorities that are later by this much.
// So PolicyTable counts the drops, and a dry run sees what the enforced policies have passed.
const (
	PolicyCopyDelay   = 3
	PolicyDryRunDelay = 6
)
