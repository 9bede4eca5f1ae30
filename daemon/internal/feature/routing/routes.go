package routing

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/owned"
)

// behindPodRoutes is the metric of an inherited range, which may be just the address of one pod.
const behindPodRoutes = 2048

// wantedRoutes turns a plan into routes, rules and tunnel entries. It is pure.
type wantedRoutes struct {
	in    *plan.Input
	local *plan.Local
	links route.Links
}

func (r *router) wantedRoutes() wantedRoutes { return wantedRoutes{&r.in, r.local, r.links} }

// hostRoute puts a route to one address in one of Podway's own tables. The
// kernel hashes IPv4 next hops by link and metric but not by gateway, so with one
// metric each new route would be compared with all others.
func hostRoute(hop route.Route, table uint32, to netip.Addr) route.Route {
	hop.Table, hop.Dst, hop.Src = table, ips.Single(to), netip.Addr{}
	if to.Is4() {
		b := to.As4()
		hop.Metric = uint32(b[2] ^ b[3])
	}
	return hop
}

// rangeRoute is the route to a peer's range. It spreads over the kernel's hash
// by its scope, since with another metric it would not replace a stale route.
// The scopes below "site" have no meaning. Each serves a block of 256 ranges, and
// this node's block has the usual one, so a small cluster's routes look plain.
func rangeRoute(hop route.Route, l *plan.Local, to netip.Prefix) route.Route {
	hop.Table, hop.Dst = route.MainTable, to
	if own, ok := plan.RangeOfFamily(l.Serves, false); ok && hop.Via.Is4() {
		const scopeSite = 200
		differing := binary.BigEndian.Uint32(own.Addr().AsSlice()) ^ binary.BigEndian.Uint32(to.Addr().AsSlice())
		hop.Scope = uint8(differing >> (32 - to.Bits() + 8) % scopeSite)
	}
	return hop
}

// ofNode returns the routes and rules that do not belong to one peer.
func (w wantedRoutes) ofNode(covers plan.Covers) (s route.State) {
	in, l := w.in, w.local
	for _, r := range l.Covered {
		s.Routes = append(s.Routes, route.Route{Table: route.MainTable, Dst: r, Kind: route.Unreachable})
		if in.OnlyEncrypted() || slices.Contains(l.Extra, r) || l.IsLent(r) {
			continue
		}
		// A route and no address, so that nothing ever picks it as a source.
		probe := ips.Single(owned.ProbeAddr(r))
		s.Routes = append(s.Routes, route.Route{
			Table: route.LocalTable, Dst: probe, Kind: route.Local, Link: route.Loopback,
		})
		s.Rules = append(s.Rules, route.Rule{Priority: owned.RuleProbes, From: probe, Table: owned.ProbeTable})
	}
	for _, r := range l.Inherited {
		s.Routes = append(s.Routes, route.Route{
			Table: route.MainTable, Dst: r, Kind: route.Unreachable, Metric: behindPodRoutes,
		})
	}
	// Connections that the node opened from these addresses outlive the other network's tunnel.
	for _, addr := range l.InheritedAddrs {
		s.Routes = append(s.Routes, route.Route{
			Table: route.LocalTable, Dst: ips.Single(addr), Kind: route.Local, Link: route.Loopback,
		})
	}
	for _, cover := range covers {
		s.Rules = append(s.Rules, route.Rule{
			Priority: owned.RulePods, To: cover, Table: route.MainTable, MinBits: uint32(cover.Bits()),
		})
	}
	return s
}

// ofDetours returns the rules that a node needs only while it uses a detour.
func (w wantedRoutes) ofDetours() (s route.State) {
	in := w.in
	for _, r := range w.local.Sources() {
		s.Rules = append(s.Rules, route.Rule{
			Priority: owned.RulePeers, From: r, Table: owned.PeerTable, UnlessMark: owned.MarkUnderlay,
		})
	}
	if source := in.Host.TunnelSource; !in.OnlyEncrypted() && !in.NoTunnel && source == in.Host.Addr(source.Is6()) {
		s.Add(w.ofOuterPackets(source))
	}
	return s
}

// ofOuterPackets keeps the tunnel's own packets out of a VPN, and gives them routes of their own to the uplink's
// subnets. The kernel keeps a path MTU for each route and address. Without those routes, a peer that reports its
// pods' MTU for a masqueraded flow would lower the tunnel's MTU too.
func (w wantedRoutes) ofOuterPackets(source netip.Addr) (s route.State) {
	host := w.in.Host
	for _, subnet := range host.Subnets {
		if subnet.Link == host.Underlay && subnet.Prefix.Addr().Is6() == source.Is6() {
			s.Routes = append(s.Routes, route.Route{
				Table: owned.TunnelTable, Dst: subnet.Prefix, Kind: route.Unicast, Link: w.links.Uplink,
			})
		}
	}
	toNeighbours := route.Rule{
		Priority: owned.RuleTunnelOnLink, From: ips.Single(source), UDPPort: w.in.VXLANPort, Table: owned.TunnelTable,
	}
	toOthers := toNeighbours
	toOthers.Priority, toOthers.Table = owned.RuleTunnel, route.MainTable
	if _, ok := host.Gateway(source.Is6()); !ok {
		toOthers.MinBits = 1 // the default route leads elsewhere, and a later rule may know better
	}
	s.Rules = []route.Rule{toNeighbours, toOthers}
	return s
}

// ofPeer returns the routes and tunnel entries of a peer.
func (w wantedRoutes) ofPeer(p *plan.Peer) (s route.State) {
	l, links := w.local, w.links
	tunnel := links.Tunnel != 0 && p.Endpoint.IsValid() && len(p.Ranges) > 0
	var mac route.MAC
	if tunnel {
		mac = plan.TunnelMAC(p.Ranges[0].Prefix)
		s.Neighbours = append(s.Neighbours, route.Neighbour{
			Link: links.Tunnel, MAC: mac, Addr: p.Endpoint, Forward: true,
		})
	}
	for _, r := range p.Ranges {
		if r.Extra {
			if r.Routed {
				likePodCIDR := r
				likePodCIDR.Prefix = p.RangeOf(r.Prefix.Addr().Is6()).Prefix
				s.Routes = append(s.Routes, rangeRoute(w.hop(p, likePodCIDR, mac), l, r.Prefix))
			}
			continue
		}
		if tunnel && r.Reason != plan.RangeTaken {
			s.Neighbours = append(s.Neighbours, route.Neighbour{
				Link: links.Tunnel, MAC: mac, Addr: w.nextHop(r.Prefix, mac),
			})
		}
		hop := w.hop(p, r, mac)
		if r.Routed {
			s.Routes = append(s.Routes, rangeRoute(hop, l, r.Prefix))
		}
		if r.Probe {
			uplink := route.Route{Kind: route.Unicast, Via: r.Via, Link: links.Uplink}
			uplink.OnLink = r.Via.Is4() && !w.in.Host.OnLink(r.Via)
			s.Routes = append(s.Routes, hostRoute(uplink, owned.ProbeTable, owned.ProbeAddr(r.Prefix)))
		}
		if r.ProbeEncrypted && links.WireGuard != 0 {
			// This node's probes, and its answers to the peer's.
			encrypted := route.Route{Kind: route.Unicast, Link: links.WireGuard}
			s.Routes = append(s.Routes, hostRoute(encrypted, owned.ProbeTable, owned.NodeAddr(r.Prefix)),
				hostRoute(encrypted, owned.PeerTable, owned.ProbeAddr(r.Prefix)))
		}
		if _, serves := plan.RangeOfFamily(l.Serves, r.Prefix.Addr().Is6()); serves {
			for _, a := range p.Addresses {
				if a.Is6() == r.Prefix.Addr().Is6() {
					s.Routes = append(s.Routes, hostRoute(hop, owned.PeerTable, a))
				}
			}
		}
	}
	return s
}

func (w wantedRoutes) hop(p *plan.Peer, r plan.Range, mac route.MAC) route.Route {
	in, l, links := w.in, w.local, w.links
	v6 := r.Prefix.Addr().Is6()
	hop := route.Route{Kind: route.Unicast, Src: in.Host.Addr(v6)}
	if own, ok := plan.RangeOfFamily(l.Serves, v6); ok && !slices.Contains(l.Extra, own) &&
		r.Reason.Path() != plan.Direct {
		hop.Src = cmp.Or(l.OwnAddr(own), hop.Src)
		if in.Foreign != nil && in.Foreign.SharesAddresses { // only this address outlives a return to that network
			hop.Src = cmp.Or(cluster.OfFamily(l.InheritedAddrs, v6), hop.Src)
		}
	}
	switch path := r.Reason.Path(); {
	case r.Reason == plan.ForeignDirect:
		hop.Link, hop.Via, hop.Src = in.LinkTo(r.Via), r.Via, netip.Addr{}
	case r.Reason == plan.ForeignTunnel:
		hop.Link, hop.Via, hop.OnLink = in.Foreign.Tunnel(v6), plan.ForeignHop(*p.Node.Foreign.End(v6), r.Prefix), !v6
		hop.Src = cmp.Or(cluster.OfFamily(l.InheritedAddrs, v6), hop.Src) // the peer routes that one back in any case
	case path == plan.Direct:
		hop.Link, hop.Via = links.Uplink, r.Via
		hop.OnLink = !v6 && r.Via.IsValid() && !in.Host.OnLink(r.Via) // an uplink with a /32
	case path == plan.Tunnelled:
		hop.Link, hop.Via, hop.OnLink = links.Tunnel, w.nextHop(r.Prefix, mac), !v6
	case path == plan.Encrypted && links.WireGuard != 0:
		hop.Link = links.WireGuard
	default:
		return route.Route{Kind: route.Unreachable}
	}
	return hop
}

// nextHop names a peer on the tunnel. In IPv6 it is link-local, because the
// kernel refuses a next hop that the route being replaced reaches another way.
func (w wantedRoutes) nextHop(r netip.Prefix, mac route.MAC) netip.Addr {
	if r.Addr().Is4() && w.in.Self.InheritedAddr(false) == owned.NodeAddr(r) {
		return owned.ProbeAddr(r) // the kernel refuses a local address as a next hop
	}
	if r.Addr().Is4() {
		return owned.NodeAddr(r)
	}
	b := [16]byte{0xfe, 0x80}
	copy(b[10:], mac[:])
	return netip.AddrFrom16(b)
}
