package election

import "time"

// Health is how well a node can serve addresses. A lower value is better. The numbers are sent in beats.
type Health uint8

// The levels.
const (
	Healthy Health = iota
	// Draining is a node that serves well, but is cordoned and may soon be rebooted.
	Draining
	// Stale is a node that serves from what it last knew, as it cannot follow the API server.
	Stale
	// Broken is a node whose rules could not be written.
	Broken
)

// Patience is how long a node must have been worse than another node before it yields to that node.
//
// Nodes notice the start and the end of an outage of the API server at different moments. The patience with a stale
// node is longer than that difference, so an outage that all nodes share moves nothing.
func (h Health) Patience() time.Duration {
	switch h {
	case Healthy, Draining:
		return 0
	case Stale:
		return 35 * time.Second
	}
	return 8 * time.Second
}

// String returns the word that podwayctl shows.
func (h Health) String() string {
	switch h {
	case Healthy:
		return "healthy"
	case Draining:
		return "cordoned"
	case Stale:
		return "stale"
	}
	return "broken"
}
