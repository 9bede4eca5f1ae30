package owned

import "path/filepath"

// TallyMap is the eBPF map in which flows are counted.
const TallyMap = "podway_tally"

// PriorityFlows is that of the eBPF program which counts flows at input, forward and postrouting. At
// the first two it comes before all that may drop a pod's packet.
const PriorityFlows = PriorityIsolate - 1

// FlowsDir is the folder of the history of flows.
func FlowsDir(dataDir string) string { return filepath.Join(dataDir, "flows") }
