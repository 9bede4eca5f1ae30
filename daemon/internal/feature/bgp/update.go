package bgp

import (
	"maps"
	"net"
	"net/netip"
	"slices"

	codec "github.com/osrg/gobgp/v4/pkg/packet/bgp"
)

const (
	// routesPerUpdate fits a message of 4,096 bytes, beside the most communities.
	routesPerUpdate = 200
	localPreference = 100
)

// offer is what a node announces. It is never changed once made.
type offer struct {
	routes []netip.Prefix
	// v4 and v6 are the next hops for routes of the family that a session does not run over.
	v4, v6      netip.Addr
	communities communities
}

// sent maps each route that a router has to its next hop.
type sent map[netip.Prefix]netip.Addr

func familyOf(v6 bool) codec.Family {
	if v6 {
		return codec.RF_IPv6_UC
	}
	return codec.RF_IPv4_UC
}

func (c *conn) nextHop(o *offer, v6 bool) netip.Addr {
	if local, ok := c.tcp.LocalAddr().(*net.TCPAddr); ok && c.Peer.Addr.Is6() == v6 {
		return local.AddrPort().Addr().Unmap()
	}
	if v6 {
		return o.v6
	}
	return o.v4
}

// update sends the difference between what the router has and the offer, and returns what it then has.
func (c *conn) update(has sent, o *offer) (sent, error) {
	next := sent{}
	for _, r := range o.routes {
		v6 := r.Addr().Is6()
		if hop := c.nextHop(o, v6); hop.IsValid() && c.families[familyOf(v6)] {
			next[r] = hop
		}
	}
	for _, v6 := range []bool{false, true} {
		fresh := routesWhere(next, v6, func(r netip.Prefix) bool { return has[r] != next[r] })
		gone := routesWhere(has, v6, func(r netip.Prefix) bool { return !next[r].IsValid() })
		for some := range slices.Chunk(fresh, routesPerUpdate) {
			if err := c.announce(some, c.nextHop(o, v6), o.communities); err != nil {
				return nil, err
			}
		}
		for some := range slices.Chunk(gone, routesPerUpdate) {
			if err := c.withdraw(some, v6); err != nil {
				return nil, err
			}
		}
	}
	return next, nil
}

func routesWhere(routes sent, v6 bool, keep func(netip.Prefix) bool) (list []codec.PathNLRI) {
	for _, r := range slices.SortedFunc(maps.Keys(routes), netip.Prefix.Compare) {
		if r.Addr().Is6() == v6 && keep(r) {
			prefix, _ := codec.NewIPAddrPrefix(r) // it fails only for an invalid one
			list = append(list, codec.PathNLRI{NLRI: prefix})
		}
	}
	return list
}

func (c *conn) announce(routes []codec.PathNLRI, hop netip.Addr, tags communities) error {
	attributes := []codec.PathAttributeInterface{
		codec.NewPathAttributeOrigin(codec.BGP_ORIGIN_ATTR_TYPE_IGP), c.asPath(),
	}
	if hop.Is4() {
		nextHop, err := codec.NewPathAttributeNextHop(hop)
		if err != nil {
			return err
		}
		attributes = append(attributes, nextHop)
	}
	if c.Own == c.Peer.ASN {
		attributes = append(attributes, codec.NewPathAttributeLocalPref(localPreference))
	}
	if len(tags) > 0 {
		attributes = append(attributes, codec.NewPathAttributeCommunities(tags))
	}
	if hop.Is4() {
		return c.send(codec.NewBGPUpdateMessage(nil, attributes, routes))
	}
	reach, err := codec.NewPathAttributeMpReachNLRI(codec.RF_IPv6_UC, routes, hop)
	if err != nil {
		return err
	}
	return c.send(codec.NewBGPUpdateMessage(nil, append(attributes, reach), nil))
}

// asPath is empty inside the AS.
func (c *conn) asPath() codec.PathAttributeInterface {
	var path []codec.AsPathParamInterface
	switch {
	case c.Own == c.Peer.ASN:
	case c.wideASNs:
		path = append(path, codec.NewAs4PathParam(codec.BGP_ASPATH_ATTR_TYPE_SEQ, []uint32{uint32(c.Own)}))
	default:
		path = append(path, codec.NewAsPathParam(codec.BGP_ASPATH_ATTR_TYPE_SEQ, []uint16{uint16(c.Own)}))
	}
	return codec.NewPathAttributeAsPath(path)
}

func (c *conn) withdraw(routes []codec.PathNLRI, v6 bool) error {
	if !v6 {
		return c.send(codec.NewBGPUpdateMessage(routes, nil, nil))
	}
	unreach, err := codec.NewPathAttributeMpUnreachNLRI(codec.RF_IPv6_UC, routes)
	if err != nil {
		return err
	}
	return c.send(codec.NewBGPUpdateMessage(nil, []codec.PathAttributeInterface{unreach}, nil))
}

// endOfRoutes tells the router to drop what it kept from before a restart, and has not been sent again.
func (c *conn) endOfRoutes() error {
	for _, family := range []codec.Family{codec.RF_IPv4_UC, codec.RF_IPv6_UC} {
		if !c.families[family] {
			continue
		}
		if err := c.send(codec.NewEndOfRib(family)); err != nil {
			return err
		}
	}
	return nil
}
