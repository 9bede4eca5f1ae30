// Package plan decides, from the cluster and the facts of this machine, which
// ranges are served and how each peer is reached. It is pure.
package plan

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/host"
)

// Mode is the value of --mode.
type Mode string

// The modes.
const (
	ModeAuto   Mode = "auto"
	ModeDirect Mode = "direct"
	ModeVXLAN  Mode = "vxlan"
)

// The problems that a plan can find.
const (
	PodRangeRefused     problem.Kind = "PodRangeRefused"
	PeerRangeRefused    problem.Kind = "PeerRangeRefused"
	ClusterCIDROverlap  problem.Kind = "ClusterCIDROverlap"
	ServiceCheckPartial problem.Kind = "ServiceRangeCheckPartial"
	DuplicateAddress    problem.Kind = "DuplicateNodeAddress"
	InvalidNode         problem.Kind = "InvalidNode"
	PeerUnreachable     problem.Kind = "PeerUnreachable"
	PeerBehindRouter    problem.Kind = "PeerBehindRouter"
	RouteConflict       problem.Kind = "RouteConflict"
	MTUTooLarge         problem.Kind = "MTUTooLarge"
)

// Settings are the operator's choices.
type Settings struct {
	Mode    Mode
	Encrypt bool
	// MTU is that of pods; 0 to work it out.
	MTU       int
	VXLANPort uint16
	// ServiceCIDRs and ClusterCIDRs add to what the cluster says.
	ServiceCIDRs, ClusterCIDRs []netip.Prefix
}

// Input is all that a plan depends on.
type Input struct {
	Settings
	View *cluster.View
	// Self is this node, as last seen if the view has lost it.
	Self *cluster.Node
	Host *host.Facts
	// NoTunnel says that the VXLAN device could not be made.
	NoTunnel bool

	// InUse reports whether this node already serves a range of its own.
	InUse func(netip.Prefix) bool
	// Routed reports whether a peer's range already has its route.
	Routed func(netip.Prefix) bool
	// Proven reports whether probes show that the link carries a peer's range.
	Proven func(netip.Prefix) bool
}

// ServiceRanges returns the service ranges from all sources.
func (in *Input) ServiceRanges() []cluster.ServiceRange {
	ranges := slices.Clip(in.View.Services.Ranges)
	for _, p := range in.ServiceCIDRs {
		ranges = append(ranges, cluster.ServiceRange{Prefix: p, Origin: "--service-cidr"})
	}
	return ranges
}

func rangeOfFamily(ranges []netip.Prefix, v6 bool) (netip.Prefix, bool) {
	for _, r := range ranges {
		if r.Addr().Is6() == v6 {
			return r, true
		}
	}
	return netip.Prefix{}, false
}
