package plan

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// Flannel is what this node has of flannel's, while it takes over.
type Flannel struct {
	// Open says that the nodes that run flannel are reached in flannel's way.
	Open bool
	// Tunnel4 and Tunnel6 are the indexes of flannel's VXLAN devices; 0 if absent.
	Tunnel4, Tunnel6 int32
	// DirectRouting says that flannel does without its tunnel between nodes on one link.
	DirectRouting bool
	// Masquerades says that flannel's NAT rules may be in force here.
	Masquerades bool
}

// Tunnel returns the index of flannel's device of a family.
func (f *Flannel) Tunnel(v6 bool) int32 {
	if v6 {
		return f.Tunnel6
	}
	return f.Tunnel4
}

// speaksFlannel reports whether a peer is reached as flannel would reach it.
func (in *Input) speaksFlannel(n *cluster.Node) bool {
	return in.Flannel != nil && in.Flannel.Open && n.RunsFlannel() && n.Flannel.Supported()
}

// flannelReason chooses the path that the peer takes back, since its reverse path filter may be strict.
func (in *Input) flannelReason(n *cluster.Node, r *Range) (reason Reason, found bool) {
	v6 := r.Prefix.Addr().Is6()
	if !in.speaksFlannel(n) || !n.Flannel.End(v6).Public.IsValid() {
		return 0, false
	}
	public := n.Flannel.End(v6).Public
	onLink := in.LinkTo(public) != 0
	if onLink && (n.Flannel.Backend == cluster.FlannelHostGW || in.Flannel.DirectRouting) {
		r.Via = public
		return FlannelDirect, true
	}
	return FlannelTunnel, n.Flannel.Backend == cluster.FlannelVXLAN && in.Flannel.Tunnel(v6) != 0
}

func (p *Peer) reachedAsFlannel() bool {
	return slices.ContainsFunc(p.Ranges, func(r Range) bool {
		return r.Reason == FlannelTunnel || r.Reason == FlannelDirect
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

// FlannelHop is a peer's name on flannel's tunnel. In IPv6 it is link-local, because the kernel refuses a next hop
// that the route being replaced reaches another way.
func FlannelHop(r netip.Prefix) netip.Addr {
	if r.Addr().Is4() {
		return r.Addr()
	}
	mac, b := TunnelMAC(r), [16]byte{0xfe, 0x80}
	copy(b[10:], mac[:])
	return netip.AddrFrom16(b)
}
