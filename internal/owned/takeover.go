package owned

// What taking over from another network adds. The data folder also gets a subfolder with that network's name, which
// holds what a return needs.
const (
	// AdoptedTable, of family netdev, answers the pods that the other network started as that network did.
	AdoptedTable = "podway-adopted"
	// PinTable, of family inet, exists only for the moment in which conntrack entries are made again.
	PinTable = "podway-pin"
	// NetworkLabel on a Node says which DaemonSet may run there. Without it, that is the other network's.
	NetworkLabel = "podway.github.io/network"
)

// TakeOverTable, of family inet, filters the other network's tunnel and overrides hostPorts in legacy iptables.
func TakeOverTable(network string) string { return "podway-" + network }

// InheritedAnnotation on a Node lists the addresses that another network's allocator issued for it. Only the
// controller writes it.
const InheritedAnnotation = "podway.github.io/inherited"

// ReturnedAnnotation on a Node lists the addresses of its podCIDRs that were in use when it returned to that network.
const ReturnedAnnotation = "podway.github.io/returned"
