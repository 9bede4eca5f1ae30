package owned

import "path/filepath"

// TallyMap is the eBPF map in which flows are counted.
const TallyMap = "podway_tally"

// The priorities of the eBPF programs which count flows. The kernel refuses one that another hook has.
const (
	// PriorityFlows comes before all that may drop a pod's packet.
	PriorityFlows = PriorityIsolate - 1
	// PriorityFlowsLate comes after source NAT at postrouting, and between IPVS and policy at input.
	PriorityFlowsLate = prioritySNAT + 7
)

// FlowsDir is the folder of the history of flows.
func FlowsDir(dataDir string) string { return filepath.Join(dataDir, "flows") }
