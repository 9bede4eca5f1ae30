package services

import (
	"net/netip"
	"slices"
)

// Slots is the order in which the kernel has endpoints.
type Slots struct {
	// Endpoints and Outside are for the fields of Route that have these names.
	Endpoints, Outside map[Frontend][]netip.AddrPort
	// Lists are by ID.
	Lists map[string][]netip.AddrPort
}

// NewSlots returns slots that are empty.
func NewSlots() Slots {
	return Slots{
		Endpoints: map[Frontend][]netip.AddrPort{}, Outside: map[Frontend][]netip.AddrPort{},
		Lists: map[string][]netip.AddrPort{},
	}
}

// Slots returns the order of all endpoints in the share.
func (s Share) Slots() Slots {
	slots := NewSlots()
	for _, r := range s.Routes {
		slots.Endpoints[r.Frontend] = r.Endpoints
		if len(r.Outside) > 0 {
			slots.Outside[r.Frontend] = r.Outside
		}
		for _, choice := range r.Choices() {
			if choice.List.IsWritten() {
				slots.Lists[choice.List.ID] = choice.List.Endpoints
			}
		}
	}
	return slots
}

// arrange puts the endpoints of one Service's new routes in the slots that they have.
func (s Slots) arrange(routes []Route) {
	arranged := map[*List]bool{}
	inOrder := func(before, wanted []netip.AddrPort, choice *Choice) []netip.AddrPort {
		if choice == nil || !choice.List.IsWritten() {
			return keepSlots(before, wanted)
		}
		list := choice.List
		if !arranged[list] {
			arranged[list] = true
			list.Endpoints = keepSlots(s.Lists[list.ID], list.Endpoints)
		}
		return choice.First(1)
	}
	for i := range routes {
		r := &routes[i]
		r.Endpoints = inOrder(s.Endpoints[r.Frontend], r.Endpoints, r.Choice)
		r.Outside = inOrder(s.Outside[r.Frontend], r.Outside, r.OutsideChoice)
	}
}

// keepSlots orders endpoints so that as many as possible stay in the slot that they had.
func keepSlots(before, wanted []netip.AddrPort) []netip.AddrPort {
	if len(before) == 0 || len(wanted) == 0 {
		return wanted
	}
	unplaced := make(map[netip.AddrPort]bool, len(wanted))
	for _, e := range wanted {
		unplaced[e] = true
	}
	slots := make([]netip.AddrPort, len(wanted))
	for i, e := range before[:min(len(before), len(slots))] {
		if unplaced[e] {
			slots[i] = e
			delete(unplaced, e)
		}
	}
	free := 0
	for _, e := range wanted {
		if unplaced[e] {
			free += slices.Index(slots[free:], netip.AddrPort{})
			slots[free] = e
		}
	}
	return slots
}
