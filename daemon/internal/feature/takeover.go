package feature

import (
	"net/netip"

	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/wake"
)

// TakeOver is what the other features share with the one that takes a node over from another network.
type TakeOver struct {
	// Adopted opens once the pods that ran have become attachments. Until then nothing may repair those.
	Adopted *wake.Latch
	// Foreign is how that network's nodes are reached. Routing writes nothing until it is set.
	Foreign wake.Value[plan.Foreign]
	// BeforeReroute is called with the destinations whose routes are about to lead through another link.
	BeforeReroute func([]netip.Prefix)
	// AfterConflist is called with the path of Podway's conflist, each time that it is in place.
	AfterConflist func(path string) error
}

// AfterAdoption is for the Spec of a part that changes attachments.
func (t *TakeOver) AfterAdoption() []*wake.Latch {
	if t == nil {
		return nil
	}
	return []*wake.Latch{t.Adopted}
}
