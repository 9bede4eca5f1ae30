package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// Foreign is what this node has of another network's, while it takes over.
type Foreign struct {
	// Open says that the nodes that run that network are reached in its way.
	Open bool
	// Tunnel4 and Tunnel6 are the indexes of its VXLAN devices; 0 if absent.
	Tunnel4, Tunnel6 int32
	// DirectRouting says that it does without its tunnel between nodes on one link.
	DirectRouting bool
	// Masquerades says that its NAT rules may be in force here.
	Masquerades bool
	// SharesAddresses says that its allocator may issue any address that was not granted to this node.
	SharesAddresses bool
}

// Tunnel returns the index of the device of a family.
func (f *Foreign) Tunnel(v6 bool) int32 {
	if v6 {
		return f.Tunnel6
	}
	return f.Tunnel4
}

// foreignReason chooses the path that the peer takes back, since its reverse path filter may be strict.
func (in *Input) foreignReason(n *cluster.Node, r *Range) (reason Reason, found bool) {
	v6 := r.Prefix.Addr().Is6()
	speaks := in.Foreign != nil && in.Foreign.Open && n.RunsForeign() && n.Foreign.Supported()
	if !speaks || !n.Foreign.End(v6).Public.IsValid() {
		return 0, false
	}
	public := n.Foreign.End(v6).Public
	onLink := in.LinkTo(public) != 0
	if onLink && (n.Foreign.Backend == cluster.BackendHostGW || in.Foreign.DirectRouting) {
		r.Via = public
		return ForeignDirect, true
	}
	return ForeignTunnel, n.Foreign.Backend == cluster.BackendVXLAN && in.Foreign.Tunnel(v6) != 0
}

func (p *Peer) reachedAsForeign() bool {
	return slices.ContainsFunc(p.Ranges, func(r Range) bool {
		return r.Reason == ForeignTunnel || r.Reason == ForeignDirect
	})
}

// LinkTo returns the index of the link that reaches an address without a router, or 0.
func (in *Input) LinkTo(a netip.Addr) int32 {
	for _, subnet := range in.Host.Subnets {
		if subnet.Prefix.Contains(a) {
			return int32(subnet.Link.Index)
		}
	}
	return 0
}

// ForeignHop is a peer's name on the other network's tunnel. In IPv6 it is link-local, because the kernel refuses a
// next hop that the route being replaced reaches another way.
func ForeignHop(end cluster.ForeignEnd, r netip.Prefix) netip.Addr {
	if r.Addr().Is4() {
		return cmp.Or(end.Addr, r.Addr())
	}
	mac, b := TunnelMAC(r), [16]byte{0xfe, 0x80}
	copy(b[10:], mac[:])
	return netip.AddrFrom16(b)
}
