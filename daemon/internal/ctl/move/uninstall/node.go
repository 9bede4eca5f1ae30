// Package uninstall takes Podway off a node, or off all of them: its files, links,
// routes, rules, tables and programs. It leaves whatever another program put beside them.
package uninstall

// Node names the folders that the daemon was given.
type Node struct {
	CNIConfDir, CNIBinDir, DataDir, SysctlDir string
	// PluginDir holds the binaries that the daemon installed from.
	PluginDir string
}

// Outcome is what a run did.
type Outcome struct {
	// Returned is set if the node was given back to another network.
	Returned *Returned `json:"returned,omitempty"`
	// Removed has a line for each thing.
	Removed []string `json:"removed"`
	// Missing are files that a daemon writes and that were not there, though
	// other things were. The daemon may have had other folders.
	Missing []string `json:"missing,omitempty"`
}

// Returned is what that network was given.
type Returned struct {
	Pods int `json:"pods"`
	// AwaitsPolicy says that only the first half is done: the network's daemon has to start, and then the rest.
	AwaitsPolicy bool `json:"awaitsPolicy"`
	// KeptPlugins says that Podway's plugins stay, since Multus sends DEL to the one that started a pod.
	KeptPlugins bool `json:"keptPlugins"`
}
