package cluster

import (
	"encoding/json"
	"fmt"
	"net/netip"
)

// AnnouncementVersion is the format that this release writes. Later formats
// may only add keys, so every release reads every version.
const AnnouncementVersion = 1

// Announcement is what a daemon says of itself, on its own Node.
type Announcement struct {
	Version int `json:"version"`
	// Ranges are the pod ranges that the node serves.
	Ranges []netip.Prefix `json:"ranges"`
	// ExtraRanges are the extra ranges that it serves.
	ExtraRanges []netip.Prefix `json:"extraRanges,omitempty"`
	// ClusterCIDRs are those inside which it routes its peers' extra ranges.
	ClusterCIDRs []netip.Prefix `json:"clusterCIDRs,omitempty"`
	Demand       Demand         `json:"demand,omitzero"`
	// BalancerSubnets are the subnets on which it can answer for LoadBalancer addresses.
	BalancerSubnets []netip.Prefix `json:"balancerSubnets,omitempty"`
	// BalancerElection is the version of the beats that it understands on those subnets.
	BalancerElection int `json:"balancerElection,omitempty"`
	// Egress is nil unless the node can hold an egress address.
	Egress *EgressOffer `json:"egress,omitempty"`
	// Underlay is set where it is not the InternalIP, and UnderlayV6 where
	// that link has both families.
	Underlay   netip.Addr `json:"underlay,omitzero"`
	UnderlayV6 netip.Addr `json:"underlayV6,omitzero"`
	// PublicKey is the node's WireGuard key, in base64.
	PublicKey string `json:"publicKey,omitempty"`
	// Foreign is set by a node that speaks to another network's nodes, or would if there were any.
	// Its key is the same for every network.
	Foreign *ForeignSettings `json:"flannel,omitempty"`
	// Vacated are the inherited ranges that it no longer uses.
	Vacated []netip.Prefix `json:"vacated,omitempty"`
	// Lent are its ranges whose first two addresses are inherited, by any node. It does not use those two.
	Lent []netip.Prefix `json:"lent,omitempty"`
	// AcceptsClear says that a node with a key takes unencrypted pod traffic too.
	AcceptsClear bool `json:"acceptsClear,omitempty"`
}

// ParseAnnouncement reads the annotation's value.
func ParseAnnouncement(text string) (*Announcement, error) {
	var a Announcement
	if err := json.Unmarshal([]byte(text), &a); err != nil {
		return nil, err
	}
	if a.Version < 1 {
		return nil, fmt.Errorf("version is %d, and must be 1 or more", a.Version)
	}
	for _, addr := range []netip.Addr{a.Underlay, a.UnderlayV6} {
		if addr.IsValid() && !Usable(addr) {
			return nil, fmt.Errorf("underlay %s is not a unicast address that peers can reach", addr)
		}
	}
	return &a, nil
}

// String returns the annotation's value.
func (a Announcement) String() string {
	if a.Ranges == nil {
		a.Ranges = []netip.Prefix{}
	}
	data, _ := json.Marshal(a)
	return string(data)
}
