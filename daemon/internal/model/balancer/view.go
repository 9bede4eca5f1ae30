package balancer

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/model/services"
)

// View is what one node knows about the LoadBalancer addresses, and about the nodes that could serve them. It is not
// changed once made. The daemon stores it, so that it can go on from there after a restart with no API server.
type View struct {
	Self      string                  `json:"self"`
	Addresses map[netip.Addr]*Address `json:"addresses"`
	// Members are in the order of their names.
	Members []Member `json:"members"`

	// Health is this node's, and LeftOut has the Services that its proxy does not serve, with the reason.
	Health  election.Health         `json:"-"`
	LeftOut map[services.Ref]string `json:"-"`
	// Restored says that the view is the stored one, as the API server has not been read yet.
	Restored bool `json:"-"`
}

// Member is a Node, as far as LoadBalancer addresses depend on it.
type Member struct {
	Name string     `json:"name"`
	Addr netip.Addr `json:"address,omitzero"`
	// Subnets are those on which it can answer for addresses.
	Subnets   []netip.Prefix    `json:"subnets,omitempty"`
	Exclusion cluster.Exclusion `json:"exclusion,omitempty"`
	NotReady  bool              `json:"notReady,omitempty"`
	Cordoned  bool              `json:"cordoned,omitempty"`
	// Election is the version of the beats that it understands.
	Election int `json:"election,omitempty"`
}

// MembersOf cuts the Nodes down.
func MembersOf(nodes cluster.List[*cluster.Node]) []Member {
	members := make([]Member, len(nodes))
	for i, n := range nodes {
		members[i] = Member{
			Name: n.Name, Addr: cmp.Or(n.Underlay(false), n.Underlay(true)), Exclusion: n.Exclusion,
			NotReady: n.Readiness == cluster.NotReady, Cordoned: n.Cordoned,
		}
		if n.Announcement != nil {
			members[i].Subnets, members[i].Election = n.Announcement.BalancerSubnets, n.Announcement.BalancerElection
		}
	}
	return members
}

// Reaches reports whether one of the member's subnets holds an address.
func (m Member) Reaches(a netip.Addr) bool {
	return slices.ContainsFunc(m.Subnets, func(s netip.Prefix) bool { return s.Contains(a) })
}

// Member returns nil for a Node that does not exist.
func (v *View) Member(name string) *Member {
	i, found := slices.BinarySearchFunc(v.Members, name, func(m Member, name string) int {
		return cmp.Compare(m.Name, name)
	})
	if !found {
		return nil
	}
	return &v.Members[i]
}

// CanServe reports whether a node may take an address's traffic.
func (v *View) CanServe(node string, addr netip.Addr) bool {
	a, m := v.Addresses[addr], v.Member(node)
	if a == nil || m == nil || node == v.Self && v.WhyLeftOut(addr) != "" {
		return false
	}
	return m.Exclusion == cluster.NotExcluded && a.HasEndpointOn(node)
}

// WhyLeftOut returns "" unless this node's proxy serves none of the Services on an address.
func (v *View) WhyLeftOut(addr netip.Addr) (reason string) {
	for _, s := range v.Addresses[addr].Services {
		if reason = v.LeftOut[s.Ref]; reason == "" {
			return ""
		}
	}
	return reason
}
