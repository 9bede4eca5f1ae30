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
	PrioritySourceCheck   = priorityRaw       // PodsTable: a pod sends only from its own addresses
	PriorityArrive        = priorityRaw       // NodeTable: before conntrack sees the tunnel's packets
	PriorityFlannelTunnel = priorityRaw       // FlannelTable
	PriorityPin           = priorityDNAT - 99 // PinTable: right after conntrack
	PriorityServices      = priorityDNAT - 5  // ServicesTable, at output too: kube-proxy never sees its Services
	PriorityOldHostPorts  = priorityDNAT - 1  // FlannelTable: before the rules that portmap left
	PriorityHostPorts     = priorityDNAT + 1  // PodsTable, at output too: after kube-proxy, as "portmap" is
	PriorityBeforeRouting = priorityFilter    // NodeTable: after all destination NAT

	// Input and forward.
	PriorityNodeFilter    = priorityFilter - 10 // NodeTable
	PriorityPolicyEgress  = priorityFilter - 2  // PolicyTable: after destination NAT, before the host's firewall
	PriorityPolicyIngress = priorityFilter - 1  // PolicyTable
	PriorityPolicyCopy    = priorityFilter + 1  // PolicyCopyTable: after PolicyTable, which counts the drops
	PriorityPolicyDryRun  = priorityFilter + 2  // PolicyDryRunTable: sees what the enforced policies have passed

	// Output.
	PriorityUntrackTunnel = priorityRaw // NodeTable

	// Postrouting.
	PriorityServiceMasquerade = prioritySNAT - 5   // ServicesTable: before kube-proxy
	PriorityKeepSource        = prioritySNAT - 1   // NodeTable: before flannel's masquerade
	PriorityHairpin           = prioritySNAT + 1   // PodsTable
	PriorityMasquerade        = prioritySNAT + 5   // NodeTable: after kube-proxy, which must get to clear its mark
	PriorityLeave             = prioritySNAT + 100 // NodeTable: after all source NAT
	PriorityPolicyDNS         = prioritySNAT + 101 // PolicyDNSTable: an answer has the source that the pod asked
	PriorityFastPath          = math.MaxInt32 - 1  // FastPathTable: only conntrack's confirmation comes later
)
