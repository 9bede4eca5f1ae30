package cluster

import (
	"encoding/json"
	"net/netip"
)

// Returned is what a node says as it goes back to a network that has an allocator of its own.
type Returned struct {
	// Pods are the addresses of its podCIDRs that its pods have. Podway issues no more after that.
	Pods []netip.Addr `json:"pods"`
}

// ParseReturned reads the annotation's value.
func ParseReturned(text string) (*Returned, error) {
	var r Returned
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return nil, err
	}
	return &r, nil
}

// String returns the annotation's value.
func (r *Returned) String() string {
	data, _ := json.Marshal(r)
	return string(data)
}
