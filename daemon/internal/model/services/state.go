package services

// ProxyState says what one node's Service proxy serves now.
type ProxyState struct {
	// Serving is true while the kernel has the rules for the Services as the daemon last saw them. It is false
	// before the first write, after a failed one, and while one hangs. A lost API server does not change it.
	Serving bool
	// Kept is true while the daemon has not yet seen the Services, and the kernel has an earlier daemon's rules.
	Kept bool
	// LeftOut has the Services that this node does not serve, each with the reason as a sentence for people.
	LeftOut map[Ref]string
}
