// Package plan decides, from the cluster and the facts of this machine, which
// ranges are served and how each peer is reached. It is pure.
package plan

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/report/problem"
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
	RuleCapturesPods    problem.Kind = "RoutingRuleCapturesPods"
	MTUTooLarge         problem.Kind = "MTUTooLarge"
)

// Settings are the operator's choices.
type Settings struct {
	Mode       Mode
	Encryption Encryption
	// BGP says that routers are told of pod ranges, so that the direct path may work through them.
	BGP bool
	// MTU is that of pods; 0 to work it out.
	MTU                      int
	VXLANPort, WireGuardPort uint16
	// ServiceCIDRs and ClusterCIDRs add to what the cluster says.
	ServiceCIDRs, ClusterCIDRs []netip.Prefix
}

// Input is all that a plan depends on.
type Input struct {
	Settings
	View *cluster.View
	// Self is this node, as last seen if the view has lost it.
	Self *cluster.Node
	Host *machine.Facts
	// NoTunnel says that the VXLAN device could not be made.
	NoTunnel bool
	// Foreign is nil unless the node is being taken over from another network.
	Foreign *Foreign

	// InUse are this node's ranges in which pods already run, and the inherited ones that it still needs.
	InUse Ranges
	// Held are this node's extra ranges that may have pods.
	Held Ranges
	// RoutedTo names the peer that each extra range has been routed to so far.
	RoutedTo map[netip.Prefix]string
	// Routed are the peers' ranges that already have their route.
	Routed Ranges
	// Proven are the peers' ranges that, as probes show, the uplink carries.
	Proven Ranges
	// ProvenEncrypted are those that probes reach through WireGuard.
	ProvenEncrypted Ranges

	// Answering are the addresses inside this node's ranges at which another machine answers.
	Answering map[netip.Addr]bool
	// Owners names the peer that each contested address has been routed to so far.
	Owners map[netip.Addr]string
	// Silent are peers that do not answer on their path.
	Silent map[string]bool
}

// Ranges is a set of pod ranges.
type Ranges map[netip.Prefix]bool

// ServiceRanges returns the service ranges from all sources.
func (in *Input) ServiceRanges() []cluster.ServiceRange {
	ranges := slices.Clip(in.View.Services.Ranges)
	for _, p := range in.ServiceCIDRs {
		ranges = append(ranges, cluster.ServiceRange{Prefix: p, Origin: "--service-cidr"})
	}
	return ranges
}

// RangeOfFamily returns the first range of a family.
func RangeOfFamily(ranges []netip.Prefix, v6 bool) (netip.Prefix, bool) {
	for _, r := range ranges {
		if r.Addr().Is6() == v6 {
			return r, true
		}
	}
	return netip.Prefix{}, false
}
