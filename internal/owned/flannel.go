package owned

// What taking over from flannel adds.
const (
	// FlannelFolder is the subfolder of the data folder that holds what a return to flannel needs.
	FlannelFolder = "flannel"
	// AdoptedTable, of family netdev, stands in for the bridge toward the pods that flannel started.
	AdoptedTable = "podway-adopted"
	// FlannelTable, of family inet, filters flannel's tunnel and overrides hostPorts in legacy iptables.
	FlannelTable = "podway-flannel"
	// PinTable, of family inet, exists only for the moment in which conntrack entries are made again.
	PinTable = "podway-pin"
	// NetworkLabel on a Node says which DaemonSet may run there. Without it, that is flannel's.
	NetworkLabel = "podway.github.io/network"
)
