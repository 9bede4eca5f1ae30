package egress

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
)

// committeeSize is how many nodes elect the holders of addresses that are on no LAN. Each beat goes to all of them.
const committeeSize = 8

// Annotation is what a Namespace says. The zero value is that of a Namespace with no annotation.
type Annotation struct {
	Set  bool   `json:"set"`
	Text string `json:"text"`
	UID  string `json:"uid"`
}

// Namespace is one that has the annotation.
type Namespace struct {
	Annotation
	// Addrs has at most one address of each family. It is empty if Refusal says why the annotation is wrong.
	Addrs   []netip.Addr
	Refusal string
}

// Via is how the outside reaches an address.
type Via string

// The ways, of which the first that is possible counts.
const (
	ViaLink Via = "link" // a node has the address on a link
	ViaLAN  Via = "lan"  // a node answers ARP or NDP
	ViaBGP  Via = "bgp"  // a node announces it to routers
)

// Address is one that some namespaces use.
type Address struct {
	Namespaces []string
	Via        Via
}

// Settings are the operator's ranges.
type Settings struct{ Ranges, BalancerRanges balancer.Ranges }

// View is all that one node knows of egress addresses, but for their holders. It is not changed once made.
type View struct {
	// Topology is nil while there is no namespace.
	*Topology
	Namespaces map[string]Namespace
	Addresses  map[netip.Addr]*Address
	// Committee are the nodes that may hold an address ViaBGP. They are the oldest, so a new node changes nothing.
	Committee []string
}

// NewView judges the annotations, by namespace. offer is this node's, which is newer than what its Node says.
func NewView(s Settings, t *Topology, offer cluster.EgressOffer, annotations map[string]Annotation) *View {
	v := &View{Namespaces: map[string]Namespace{}, Addresses: map[netip.Addr]*Address{}}
	if len(annotations) == 0 {
		return v
	}
	v.Topology = new(*t)
	v.Members = slices.Clone(t.Members)
	self, _ := v.search(v.Self)
	v.Members[self] = new(*v.Members[self])
	v.Members[self].Offer = offer
	offers := offersOf(v.Members)
	for _, name := range slices.Sorted(maps.Keys(annotations)) {
		addrs, err := v.parse(s, offers, annotations[name].Text)
		namespace := Namespace{Annotation: annotations[name], Addrs: addrs}
		if err != nil {
			namespace.Refusal = err.Error()
		}
		v.Namespaces[name] = namespace
		for _, a := range addrs {
			if v.Addresses[a] == nil {
				v.Addresses[a] = &Address{Via: offers.via(a)}
			}
			v.Addresses[a].Namespaces = append(v.Addresses[a].Namespaces, name)
		}
	}
	able := slices.DeleteFunc(slices.Clone(v.Members), func(m *Member) bool {
		return !m.Offer.BGP || m.Excluded || m.NotReady
	})
	slices.SortStableFunc(able, func(a, b *Member) int { return cmp.Compare(a.Created, b.Created) })
	for _, m := range able[:min(len(able), committeeSize)] {
		v.Committee = append(v.Committee, m.Name)
	}
	return v
}

func (v *View) parse(s Settings, offers offers, text string) (addrs []netip.Addr, err error) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		a, err := cluster.ParseAddr(word)
		if err != nil {
			return nil, fmt.Errorf("%.60q is not a unicast IP address", word)
		}
		if cluster.OfFamily(addrs, a.Is6()).IsValid() {
			return nil, errors.New("it has more than one address of a family")
		}
		if why := v.whyUnusable(s, offers, a); why != "" {
			return nil, fmt.Errorf("%s %s", a, why)
		}
		addrs = append(addrs, a)
	}
	if len(addrs) == 0 {
		return nil, errors.New("it has no address")
	}
	return addrs, nil
}

func (v *View) whyUnusable(s Settings, offers offers, a netip.Addr) string {
	switch {
	case len(s.Ranges) == 0:
		return "is outside the egress ranges, as the daemon has no --egress-cidr (the chart's value egress.cidrs)"
	case !s.Ranges.Contains(a):
		return "is outside the egress ranges " + s.Ranges.String()
	case s.BalancerRanges.Contains(a):
		return "is also in the LoadBalancer ranges, where a Service could get it"
	case contains(v.Reserved, a):
		return "is in a pod range or a service range"
	}
	for _, subnet := range offers.subnets {
		hasEnds := subnet.Bits() < a.BitLen()-1
		if hasEnds && (a == subnet.Addr() || a.Is4() && a == netipx.PrefixLastIP(subnet)) {
			return fmt.Sprintf("is the own address or the broadcast address of the subnet %s", subnet)
		}
	}
	return ""
}

// offers are those of all members together.
type offers struct {
	subnets []netip.Prefix
	onLinks map[netip.Addr]bool
}

func offersOf(members []*Member) offers {
	o, subnets := offers{onLinks: map[netip.Addr]bool{}}, map[netip.Prefix]bool{}
	for _, m := range members {
		for _, subnet := range m.Offer.Subnets {
			subnets[subnet] = true
		}
		for _, a := range m.Offer.Addresses {
			o.onLinks[a] = true
		}
	}
	o.subnets = slices.SortedFunc(maps.Keys(subnets), netipx.ComparePrefix)
	return o
}

func (o offers) via(a netip.Addr) Via {
	switch {
	case o.onLinks[a]:
		return ViaLink
	case slices.ContainsFunc(o.subnets, func(s netip.Prefix) bool { return s.Contains(a) }):
		return ViaLAN
	}
	return ViaBGP
}

// Reaches reports whether one of the member's subnets holds an address.
func (m *Member) Reaches(a netip.Addr) bool {
	return slices.ContainsFunc(m.Offer.Subnets, func(s netip.Prefix) bool { return s.Contains(a) })
}

// MayHold reports whether a node may hold an address.
func (v *View) MayHold(node string, a netip.Addr) bool {
	address := v.Addresses[a]
	if address == nil {
		return false
	}
	m := v.Member(node)
	switch {
	case m == nil:
		return false
	case address.Via == ViaLink:
		return slices.Contains(m.Offer.Addresses, a)
	case address.Via == ViaLAN:
		return m.Reaches(a) && !m.Excluded
	}
	return slices.Contains(v.Committee, node)
}

// Candidates returns the nodes that may hold an address.
func (v *View) Candidates(a netip.Addr) (names []string) {
	for _, m := range v.Members {
		if v.MayHold(m.Name, a) {
			names = append(names, m.Name)
		}
	}
	return names
}

// WhyNotHeld gives the likely cause for an address that has no holder.
func (v *View) WhyNotHeld(a netip.Addr) string {
	via, possible := v.Addresses[a].Via, len(v.Candidates(a)) > 0
	switch {
	case possible && via == ViaBGP:
		return "the nodes that could announce it are down, have no BGP session, or cannot be reached"
	case possible:
		return "the nodes that could hold it are down, cannot write their rules, or cannot be reached"
	case via == ViaLAN:
		return "each node in its subnet is being removed, or has the label " + cluster.ExcludeLabel
	}
	return "it is in no node's subnet and on no node's link, and no node can announce it by BGP"
}
