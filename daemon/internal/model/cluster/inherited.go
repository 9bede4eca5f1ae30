package cluster

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/podway/podway/internal/owned"
)

// Inherited is a node's share of the addresses of another network, whose allocator ignores podCIDRs. No address is in
// the share of two nodes. The controller writes it to the Node, so that it outlives that network's own records.
type Inherited struct {
	Version int `json:"version"`
	// Ranges lead to this node, even where they lie inside another node's podCIDR.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
	// Own are the addresses among Ranges that are the node's and no pod's, at most one of each family.
	Own []netip.Addr `json:"own,omitempty"`
	// Granted are the parts of the podCIDRs that the other network will not issue, and routes to this node.
	// Settled says that the node has been granted all that is free.
	Granted []netip.Prefix `json:"granted,omitempty"`
	Settled bool           `json:"settled,omitempty"`
	// Kept are the grants that the pods of a node that has returned may still use. It issues no more of them.
	Kept []netip.Prefix `json:"kept,omitempty"`
	// Settings are the other network's.
	Settings ForeignSettings `json:"settings,omitzero"`
}

// InheritedVersion is the format that this release writes. Later formats may only add keys.
const InheritedVersion = 1

// ParseInherited reads the annotation's value.
func ParseInherited(text string) (*Inherited, error) {
	var i Inherited
	if err := json.Unmarshal([]byte(text), &i); err != nil {
		return nil, err
	}
	for _, r := range slices.Concat(i.Ranges, i.Granted, i.Kept) {
		if !r.IsValid() || r != r.Masked() || r.Addr().Is4In6() {
			return nil, fmt.Errorf("%q is not a range of addresses", r)
		}
	}
	return &i, nil
}

// String returns the annotation's value.
func (i *Inherited) String() string {
	data, _ := json.Marshal(i)
	return string(data)
}

// InheritedRanges returns those that lead to the node now. A node can give up a range, but never add one.
func (n *Node) InheritedRanges() []netip.Prefix {
	if n == nil || n.Inherited == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(n.Inherited.Ranges), func(r netip.Prefix) bool {
		return n.Announcement != nil && slices.Contains(n.Announcement.Vacated, r)
	})
}

// IsLent reports whether the first two addresses of one of the node's ranges may be in use by the other network.
func (n *Node) IsLent(r netip.Prefix) bool {
	if n.Announcement != nil {
		return slices.Contains(n.Announcement.Lent, r)
	}
	return n.Inherited != nil
}

// OwnAddr returns the address that the node has among the pods of one of its ranges. That is the range's second
// address, unless the range is lent. It is zero for any other range.
func (n *Node) OwnAddr(r netip.Prefix) netip.Addr {
	_, extra := n.Extra(r)
	switch {
	case !extra && !slices.Contains(n.Ranges, r):
		return netip.Addr{}
	case n.IsLent(r):
		return n.InheritedAddr(r.Addr().Is6())
	}
	return owned.NodeAddr(r)
}

// OwnAddrs returns the node's OwnAddr in each of some ranges that has one.
func (n *Node) OwnAddrs(ranges []netip.Prefix) (addrs []netip.Addr) {
	for _, r := range ranges {
		addrs = distinct(addrs, n.OwnAddr(r))
	}
	return addrs
}

// InheritedAddr returns the address of a family that the other network issued to the node itself, or the zero address.
func (n *Node) InheritedAddr(v6 bool) netip.Addr {
	if n.Inherited == nil {
		return netip.Addr{}
	}
	return OfFamily(n.Inherited.Own, v6)
}
