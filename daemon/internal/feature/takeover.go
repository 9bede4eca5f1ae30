package feature

import (
	"context"
	"net/netip"

	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/wake"
)

// TakeOver is what the other features share with the one that takes a node over from flannel.
type TakeOver struct {
	// Adopted opens once the pods that ran have become attachments. Until then nothing may repair those.
	Adopted *wake.Latch
	// Flannel is how flannel's nodes are reached. Routing writes nothing until it is set.
	Flannel wake.Value[plan.Flannel]
	// BeforeReroute is called with the destinations whose routes are about to lead through another link.
	BeforeReroute func([]netip.Prefix)
	// AfterConflist is called with the path of Podway's conflist, each time that it is in place.
	AfterConflist func(path string) error
	// Enforce returns once the policies hold for all recorded pods. It is nil if they are not enforced.
	Enforce func(context.Context) error
}

// AfterAdoption is for the Spec of a part that changes attachments.
func (n *Node) AfterAdoption() []*wake.Latch {
	if n.TakeOver == nil {
		return nil
	}
	return []*wake.Latch{n.TakeOver.Adopted}
}
