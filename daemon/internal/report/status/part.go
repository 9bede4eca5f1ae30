package status

// Part is the health of one of the daemon's parts, and its counts since the daemon started.
type Part struct {
	Name  string    `json:"name"`
	State PartState `json:"state"`
	// Failures and Repairs are among the Passes.
	Passes   uint64 `json:"passes"`
	Failures uint64 `json:"failures"`
	Repairs  uint64 `json:"repairs"`
	Writes   uint64 `json:"writes"`
}

// PartState is how a part's last pass ended.
type PartState string

// The states.
const (
	PartWaiting PartState = "waiting" // for an input, or for another part
	PartWell    PartState = "well"
	PartFailing PartState = "failing"
	PartStuck   PartState = "stuck" // its pass does not end
)
