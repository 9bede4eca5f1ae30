package routing

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/source/probe"
	"github.com/podway/podway/internal/owned"
)

// verifyClaims asks whether the addresses that other Nodes report inside this node's
// ranges really answer elsewhere. It asks only about a range that is not served
// yet, and keeps an answer for as long as the claim stands.
func (r *router) verifyClaims() error {
	answering := map[netip.Addr]bool{}
	for _, own := range r.in.Self.AllRanges() {
		if r.in.InUse[own] || r.in.Held[own] || r.local != nil && slices.Contains(r.local.Serves, own) {
			continue
		}
		claims := r.in.Claims(r.in.Self, own)
		found := r.in.Answering
		known := slices.ContainsFunc(claims, func(a netip.Addr) bool { return found[a] })
		if ask := slices.DeleteFunc(slices.Clone(claims), r.staysInside); !known && len(ask) > 0 {
			var err error
			found, err = probe.Answering(ask)
			if err != nil {
				return err
			}
		}
		for _, a := range claims {
			answering[a] = found[a]
		}
	}
	r.in.Answering = answering
	return nil
}

// staysInside reports whether an answer could come from this node, or through the pod network.
func (r *router) staysInside(a netip.Addr) bool {
	routes, err := r.devices.RouteGet(a.AsSlice())
	if err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST {
		return true
	}
	link, err := r.devices.LinkByIndex(routes[0].LinkIndex)
	return err != nil || owned.IsLink(link.Attrs().Name)
}

// rememberOwners notes which peer had each address that is now contested, and which peers are silent.
func (r *router) rememberOwners() {
	r.in.Silent = nil
	if silent := r.Silent.Get(); silent != nil {
		r.in.Silent = *silent
	}
	if r.peers.list == nil {
		return // those that were inherited stand
	}
	r.in.Owners = map[netip.Addr]string{}
	for _, peer := range r.peers.list {
		for _, a := range peer.Addresses {
			if r.in.Contested(a) {
				r.in.Owners[a] = peer.Node.Name
			}
		}
	}
}

// inheritOwners gives a contested address to the node whose range has the same next hop.
func (r *router) inheritOwners(routes []route.Route) {
	r.in.Owners = map[netip.Addr]string{}
	for _, toAddress := range routes {
		a := toAddress.Dst.Addr()
		if toAddress.Table != owned.PeerTable || !toAddress.Via.IsValid() || !r.in.Contested(a) {
			continue
		}
		for n := range r.in.View.Holders(a) {
			if slices.ContainsFunc(routes, func(toRange route.Route) bool {
				return toRange.Via == toAddress.Via && slices.Contains(n.Ranges, toRange.Dst)
			}) {
				r.in.Owners[a] = n.Name
			}
		}
	}
}

// contestChanged reports whether a peer that shares an address has fallen silent, or answers again.
func (r *router) contestChanged() bool {
	silent := r.Silent.Get()
	if silent == nil {
		return false
	}
	for peer := range r.peers.troubled {
		name := peer.Node.Name
		if (*silent)[name] != r.in.Silent[name] && slices.ContainsFunc(peer.Node.Addresses(), r.in.Contested) {
			return true
		}
	}
	return false
}
