package plan

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/report/problem"
)

// Path is the way that packets take to a peer.
type Path string

// The paths.
const (
	Direct    Path = "direct"
	Tunnelled Path = "vxlan"
	Encrypted Path = "wireguard"
	NoPath    Path = "none"
)

// Reason is why a peer has its path.
type Reason uint8

// The reasons.
const (
	ProbesPass Reason = iota + 1
	ModeIsDirect
	ViaGateway
	OnlyDirect
	ProbesFail
	NotAnnounced
	NotProbed
	OffLink
	NoAddressOfFamily
	ModeIsVXLAN
	EncryptionOn
	NoKey
	NoAddress
	NoTunnel
	RangeTaken
	EncryptedProbesPass
	PeerOnlyEncrypted
	ForeignTunnel
	ForeignDirect
)

var reasons = [...]struct {
	path Path
	text string
}{
	ProbesPass:   {Direct, "probes show that the link carries pod addresses"},
	ModeIsDirect: {Direct, "the mode is direct"},
	ViaGateway:   {Direct, "the mode is direct, so it is left to the gateway"},
	OnlyDirect:   {Direct, "it is on the same link, and there is no tunnel"},
	ProbesFail: {
		Tunnelled, "it is on the same link, but probes have not shown that the link carries pod addresses",
	},
	NotAnnounced:        {Tunnelled, "it does not run Podway yet"},
	ForeignTunnel:       {Tunnelled, "it runs another network, and is reached through that one's tunnel"},
	ForeignDirect:       {Direct, "it runs another network, which routes directly"},
	NotProbed:           {Tunnelled, "a range cannot be probed if it is refused, or its first addresses are in use"},
	OffLink:             {Tunnelled, "it is not on the same link"},
	NoAddressOfFamily:   {Tunnelled, "the nodes share no address of this family"},
	ModeIsVXLAN:         {Tunnelled, "the mode is vxlan"},
	EncryptionOn:        {Encrypted, "encryption is on"},
	EncryptedProbesPass: {Encrypted, "probes show that encrypted packets pass"},
	PeerOnlyEncrypted:   {Encrypted, "it takes only encrypted traffic"},
	NoKey:               {NoPath, "it has announced no WireGuard key"},
	NoAddress:           {NoPath, "it has no address that this node can send to"},
	NoTunnel:            {NoPath, "it is not on the same link, and there is no tunnel"},
	RangeTaken:          {NoPath, "its range is refused"},
}

// Path returns the path that follows from the reason.
func (r Reason) Path() Path { return reasons[r].path }

func (r Reason) String() string { return reasons[r].text }

func (in *Input) choosePath(l *Local, p *Peer, r *Range) {
	if reason, found := in.foreignReason(p.Node, r); found {
		r.Reason = reason
		return
	}
	r.Reason = in.reason(l, p, r)
	in.preferEncryption(l, p, r)
	n := p.Node
	switch {
	case !r.Routed:
	case p.OnlyEncrypted() && !in.UsesWireGuard():
		p.report(problem.New(PeerUnreachable, "node %s is unreachable, as it takes only encrypted traffic; "+
			"run this node with --encryption permissive or wireguard", n.Name))
	case in.Mode == ModeDirect && r.Reason.Path() == Tunnelled:
		p.report(problem.New(PeerBehindRouter, "--mode is direct, but %s has no route to node %s in the family of %s, "+
			"so it is tunnelled, and the pods' MTU is too large for that; add the route, or use --mode auto",
			in.Host.Underlay.Name, n.Name, r.Prefix))
	case r.Reason == ViaGateway:
		p.report(problem.New(PeerBehindRouter, "node %s is not on the same link, and --mode is direct: its pods are "+
			"reached only if the gateway routes pod ranges; if it does not, use --mode auto", n.Name))
	case r.Reason == NoKey && n.Announced:
		p.report(problem.New(PeerUnreachable,
			"node %s is unreachable, as %s; run it with --encryption wireguard too, or permissive",
			n.Name, r.Reason))
	case r.Reason == NoAddress && len(n.Addresses()) > 0:
		p.report(problem.New(PeerUnreachable, "node %s is unreachable, as %s: it reports %v, and this node sends "+
			"from %s; give both an address of one family, or name the link with --iface",
			n.Name, r.Reason, n.Addresses(), in.Host.TunnelSource))
	case r.Reason == NoTunnel:
		p.report(problem.New(PeerUnreachable, "node %s is unreachable, as %s", n.Name, r.Reason))
	}
}

func (in *Input) reason(l *Local, p *Peer, r *Range) Reason {
	if in.OnlyEncrypted() {
		if p.PublicKey() == "" {
			return NoKey
		}
		return EncryptionOn // with no endpoint, the peer has to call first
	}
	v6 := r.Prefix.Addr().Is6()
	addr := p.Node.Underlay(v6)
	shared := addr.IsValid() && in.Host.Addr(v6).IsValid() && !in.isOwn(addr)
	onLink := shared && in.Host.OnLink(addr)
	if onLink {
		r.Via, r.Probe = addr, l.canProbe(p, r)
	}
	gateway, hasGateway := in.Host.NextHop(addr)
	routed := in.BGP && in.Mode == ModeAuto && shared && !onLink && gateway.IsValid()
	if routed && l.canProbe(p, r) {
		r.Via, r.Probe = gateway, true
	}
	tunnel := !in.NoTunnel && p.Endpoint.IsValid()
	switch {
	case in.Mode == ModeDirect && onLink:
		return ModeIsDirect
	case in.Mode == ModeDirect && shared && hasGateway:
		r.Via = gateway
		if gateway == addr {
			return ModeIsDirect
		}
		return ViaGateway
	case !tunnel && onLink:
		return OnlyDirect
	case !p.Endpoint.IsValid():
		return NoAddress
	case !tunnel:
		return NoTunnel
	case in.Mode == ModeVXLAN:
		return ModeIsVXLAN
	case !shared:
		return NoAddressOfFamily
	case !onLink && r.Probe && in.Proven[r.Prefix]:
		r.Probed = true
		return ProbesPass
	case !onLink:
		r.Probed = r.Probe
		return OffLink
	}
	return in.probedReason(p, r)
}

func (l *Local) canProbe(p *Peer, r *Range) bool {
	own, covered := RangeOfFamily(l.Covered, r.Prefix.Addr().Is6())
	return covered && r.Routed && p.Node.Announced && !l.IsLent(own) && !p.Node.IsLent(r.Prefix)
}

func (in *Input) probedReason(p *Peer, r *Range) Reason {
	r.Probed = r.Probe
	switch {
	case !p.Node.Announced:
		return NotAnnounced
	case !r.Probed:
		return NotProbed
	case in.Proven[r.Prefix]:
		return ProbesPass
	default:
		return ProbesFail
	}
}

// Covers are a few prefixes that together hold all routed pod ranges: for each
// IPv4 /8 or IPv6 /16, the narrowest around the ranges in it.
type Covers map[netip.Prefix]netip.Prefix

// Add widens the covers to hold a range, and reports whether that was needed.
func (c Covers) Add(r netip.Prefix) (widened bool) {
	block := netip.PrefixFrom(r.Addr(), min(r.Bits(), min(r.Addr().BitLen()/4, 16))).Masked()
	cover, ok := c[block]
	if !ok {
		cover = r
	}
	for cover.Bits() > r.Bits() || !cover.Contains(r.Addr()) {
		cover = netip.PrefixFrom(cover.Addr(), cover.Bits()-1).Masked()
	}
	widened, c[block] = c[block] != cover, cover
	return widened
}

// Sorted returns the covers in order.
func (c Covers) Sorted() []netip.Prefix {
	return slices.SortedFunc(maps.Values(c), netip.Prefix.Compare)
}
