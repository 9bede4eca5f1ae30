package bgp

import (
	"net/netip"
	"reflect"
	"slices"

	codec "github.com/osrg/gobgp/v4/pkg/packet/bgp"
)

const (
	// routesPerUpdate fits a message of 4,096 bytes, beside the most communities.
	routesPerUpdate = 200
	localPreference = 100
)

// demotion is how many steps less a router should prefer a route. For each step the node's AS stands once more in
// the path, or inside the AS the local preference is 10 lower.
type demotion uint8

// offer is what a node announces. It is never changed once made.
type offer struct {
	routes      map[netip.Prefix]demotion
	host        *host
	communities communities
}

// path is how a route was announced.
type path struct {
	hop      nextHop
	demotion demotion
}

// sent has each route that a router has.
type sent map[netip.Prefix]path

func familyOf(v6 bool) codec.Family {
	if v6 {
		return codec.RF_IPv6_UC
	}
	return codec.RF_IPv4_UC
}

// update sends the difference between what the router has and the offer, and returns what it then has.
func (c *conn) update(has sent, o *offer) (sent, error) {
	if !reflect.DeepEqual(c.host, o.host) {
		hops, err := c.findNextHops(o.host)
		if err != nil {
			return nil, err
		}
		c.hops, c.host = hops, o.host
	}
	next, fresh, gone := sent{}, map[path][]netip.Prefix{}, map[bool][]netip.Prefix{}
	for r, demotion := range o.routes {
		v6 := r.Addr().Is6()
		p := path{c.hops[v6], demotion}
		if !p.hop.addr.IsValid() || !c.families[familyOf(v6)] {
			continue
		}
		next[r] = p
		if has[r] != p {
			fresh[p] = append(fresh[p], r)
		}
	}
	for r := range has {
		if _, stays := next[r]; !stays {
			gone[r.Addr().Is6()] = append(gone[r.Addr().Is6()], r)
		}
	}
	for p, routes := range fresh {
		for some := range slices.Chunk(encode(routes), routesPerUpdate) {
			if err := c.announce(some, p, o.communities); err != nil {
				return nil, err
			}
		}
	}
	for v6, routes := range gone {
		for some := range slices.Chunk(encode(routes), routesPerUpdate) {
			if err := c.withdraw(some, v6); err != nil {
				return nil, err
			}
		}
	}
	return next, nil
}

func encode(routes []netip.Prefix) (list []codec.PathNLRI) {
	slices.SortFunc(routes, netip.Prefix.Compare)
	for _, r := range routes {
		prefix, _ := codec.NewIPAddrPrefix(r) // it fails only for an invalid one
		list = append(list, codec.PathNLRI{NLRI: prefix})
	}
	return list
}

func (c *conn) announce(routes []codec.PathNLRI, p path, tags communities) error {
	hop := p.hop.addr
	attributes := []codec.PathAttributeInterface{
		codec.NewPathAttributeOrigin(codec.BGP_ORIGIN_ATTR_TYPE_IGP), c.asPath(p.demotion),
	}
	if hop.Is4() {
		nextHop, err := codec.NewPathAttributeNextHop(hop)
		if err != nil {
			return err
		}
		attributes = append(attributes, nextHop)
	}
	if c.Own == c.Peer.ASN {
		attributes = append(attributes, codec.NewPathAttributeLocalPref(localPreference-10*uint32(p.demotion)))
	}
	if len(tags) > 0 {
		attributes = append(attributes, codec.NewPathAttributeCommunities(tags))
	}
	if hop.Is4() {
		return c.send(codec.NewBGPUpdateMessage(nil, attributes, routes))
	}
	reach, err := codec.NewPathAttributeMpReachNLRI(codec.RF_IPv6_UC, routes, hop, p.hop.linkLocal)
	if err != nil {
		return err
	}
	return c.send(codec.NewBGPUpdateMessage(nil, append(attributes, reach), nil))
}

// asPath is empty inside the AS.
func (c *conn) asPath(d demotion) codec.PathAttributeInterface {
	var segments []codec.AsPathParamInterface
	length := 1 + int(d)
	switch {
	case c.Own == c.Peer.ASN:
	case c.wideASNs:
		numbers := slices.Repeat([]uint32{uint32(c.Own)}, length)
		segments = append(segments, codec.NewAs4PathParam(codec.BGP_ASPATH_ATTR_TYPE_SEQ, numbers))
	default:
		numbers := slices.Repeat([]uint16{uint16(c.Own)}, length)
		segments = append(segments, codec.NewAsPathParam(codec.BGP_ASPATH_ATTR_TYPE_SEQ, numbers))
	}
	return codec.NewPathAttributeAsPath(segments)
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
