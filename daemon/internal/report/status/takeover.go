package status

// TakeOver is how far taking over from another network has come.
type TakeOver struct {
	Network string `json:"network"`
	// AdoptedPods were started by that network, and still run. PodsOnBridge are not adopted yet.
	AdoptedPods  int `json:"adoptedPods"`
	PodsOnBridge int `json:"podsOnBridge"`
	// Peers counts the other nodes that run that network.
	Peers int `json:"peers"`
}
