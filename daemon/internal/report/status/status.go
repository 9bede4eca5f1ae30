// Package status is what the daemon tells podwayctl, as JSON over HTTP on the
// socket owned.StatusSocket. The keys are a promise to users.
package status

import (
	"net/netip"
	"time"

	"github.com/podway/podway/daemon/internal/report/problem"
)

// The daemon's paths.
const (
	NodePath      = "/v1/status"     // GET: a Node
	PeersPath     = "/v1/peers"      // GET: a list of Peer, by name; "name" parameters choose some
	RotateKeyPath = "/v1/rotate-key" // POST: the new Encryption
)

// Node is the state of the daemon's own node.
type Node struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Ready says that the routes are in place and the conflist is written.
	Ready        bool           `json:"ready"`
	Mode         string         `json:"mode"`
	Underlay     Underlay       `json:"underlay,omitzero"`
	MTU          int            `json:"mtu"`
	VXLANPort    uint16         `json:"vxlanPort"`
	Ranges       []Range        `json:"ranges"`
	Services     []ServiceRange `json:"serviceRanges"`
	ClusterCIDRs []netip.Prefix `json:"clusterCIDRs,omitempty"`
	Refusal      string         `json:"refusal,omitempty"`
	Masquerade   bool           `json:"masquerade"`
	NoMasquerade []netip.Prefix `json:"noMasquerade,omitempty"`
	Encryption   *Encryption    `json:"encryption,omitempty"`
	FastPath     FastPath       `json:"fastPath"`
	// TakeOver is set while the node is being taken over from another network. Its key is the same for all.
	TakeOver *TakeOver `json:"flannel,omitempty"`
	// PolicyEnforced is the value of --network-policy.
	PolicyEnforced bool   `json:"policyEnforced"`
	Policy         Policy `json:"policy"`
	// Isolated are the pods that "podwayctl isolate" has cut off.
	Isolated []CutOff `json:"isolated,omitempty"`
	// Peers counts peers by the path to their first range.
	Peers        map[Path]int      `json:"peers"`
	LoadBalancer []BalancerAddress `json:"loadBalancer,omitempty"`
	BGP          []BGPSession      `json:"bgp,omitempty"`
	Egress       *Egress           `json:"egress,omitempty"`
	// PeerHealth counts the peers that are probed, by the outcome.
	PeerHealth map[PeerHealth]int `json:"peerHealth"`
	Parts      []Part             `json:"parts"`
	Counters   Counters           `json:"counters"`
	Problems   []problem.Problem  `json:"problems"`
}

// Underlay is the uplink: the link between nodes.
type Underlay struct {
	Link      string       `json:"link"`
	Addresses []netip.Addr `json:"addresses"`
	MTU       int          `json:"mtu"`
}

// Range is one of the node's pod ranges.
type Range struct {
	Range  netip.Prefix `json:"range"`
	Served bool         `json:"served"`
	Used   int64        `json:"used"`
	Free   int64        `json:"free"`
	// Extra says that it is no podCIDR, and Closed that it takes no new pod now.
	Extra  bool `json:"extra,omitempty"`
	Closed bool `json:"closed,omitempty"`
}

// ServiceRange is a service range, and where it was found.
type ServiceRange struct {
	Prefix netip.Prefix `json:"range"`
	Origin string       `json:"origin"`
}

// Encryption is the node's WireGuard device.
type Encryption struct {
	// Permissive says that pod traffic in clear is accepted too.
	Permissive bool `json:"permissive"`
	// NotProved counts the peers that have not been reached through WireGuard, and OnlyEncrypted
	// those that take nothing in clear. Both are counted in the permissive step alone.
	NotProved     int    `json:"notProved"`
	OnlyEncrypted int    `json:"onlyEncrypted"`
	PublicKey     string `json:"publicKey"`
	Port          uint16 `json:"port"`
	// InProcess says that the kernel has no WireGuard, so traffic pauses while the daemon restarts.
	InProcess bool `json:"inProcess"`
}

// FastPath is the state of the eBPF fast path.
type FastPath struct {
	State  FastPathState `json:"state"`
	Reason string        `json:"reason,omitempty"`
	Pods   int           `json:"pods"`
}

// FastPathState says whether the fast path runs.
type FastPathState string

// The states.
const (
	FastPathOn          FastPathState = "on"
	FastPathOff         FastPathState = "off"
	FastPathUnsupported FastPathState = "unsupported"
)

// Counters count since the daemon started.
type Counters struct {
	// Syncs are the passes that planned routes, and FailedSyncs those of them that failed.
	Syncs       uint64 `json:"syncs"`
	FailedSyncs uint64 `json:"failedSyncs"`
	// Repairs are the passes that undid another program's change.
	Repairs uint64 `json:"repairs"`
	// Writes are the objects written to the kernel and to disk.
	Writes uint64 `json:"writes"`
}

// Peer is how another node is reached.
type Peer struct {
	Name      string       `json:"name"`
	Announced bool         `json:"announced"`
	Ranges    []PeerRange  `json:"ranges"`
	Addresses []netip.Addr `json:"addresses"`
	// Endpoint is where tunnel or WireGuard packets go.
	Endpoint netip.Addr `json:"endpoint,omitzero"`
	// Health is empty for a peer that is not probed.
	Health        PeerHealth `json:"health,omitempty"`
	LastHandshake time.Time  `json:"lastHandshake,omitzero"`
}

// PeerHealth is what probes along a peer's path show.
type PeerHealth string

// The outcomes.
const (
	PeerAnswers PeerHealth = "answers"
	PeerUnknown PeerHealth = "unknown"
	PeerCut     PeerHealth = "cut"  // it is up, and the path does not work
	PeerDown    PeerHealth = "down" // nothing of it answers
)

// PeerHealths lists every PeerHealth.
var PeerHealths = [...]PeerHealth{PeerAnswers, PeerUnknown, PeerCut, PeerDown}

// PeerRange is the path to one of a peer's pod ranges.
type PeerRange struct {
	Range  netip.Prefix `json:"range"`
	Routed bool         `json:"routed"`
	Path   Path         `json:"path"`
	Reason string       `json:"reason"`
}

// Path is the way that packets take to a peer.
type Path string

// The paths.
const (
	Direct    Path = "direct"
	Tunnelled Path = "vxlan"
	Encrypted Path = "wireguard"
	NoPath    Path = "none"
)

// Paths lists every Path.
var Paths = [...]Path{Direct, Tunnelled, Encrypted, NoPath}
