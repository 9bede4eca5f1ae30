package status

// Flannel is how far taking over from flannel has come.
type Flannel struct {
	// AdoptedPods were started by flannel, and still run. PodsOnBridge are not adopted yet.
	AdoptedPods  int `json:"adoptedPods"`
	PodsOnBridge int `json:"podsOnBridge"`
	// Peers counts the other nodes that run flannel.
	Peers int `json:"peers"`
}
