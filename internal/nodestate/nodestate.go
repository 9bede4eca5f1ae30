// Package nodestate is the file through which the daemon tells the plugin what
// changes while a node runs. It survives a reboot, and it overrides the
// conflist, of which Multus and service meshes keep stale copies.
package nodestate

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/statefile"
	"github.com/podway/podway/ipam"
)

// State applies to the network owned.Network alone.
type State struct {
	// Ranges are the node's podCIDRs, at most one of each family.
	Ranges []netip.Prefix `json:"ranges"`
	// ExtraRanges are further ranges that take new pods.
	ExtraRanges []netip.Prefix `json:"extraRanges,omitempty"`
	// Usable limits the ranges in which pods of an earlier network have addresses.
	Usable Usable `json:"usable,omitempty"`
	// MTU is for new pods.
	MTU          int            `json:"mtu"`
	ServiceCIDRs []netip.Prefix `json:"serviceCIDRs,omitempty"`
	ClusterCIDRs []netip.Prefix `json:"clusterCIDRs,omitempty"`
	// Refusal, when set, is the message with which ADD fails.
	Refusal string `json:"refusal,omitempty"`
	// WaitForPolicy makes ADD ask the daemon before it adds a pod's routes.
	WaitForPolicy bool `json:"waitForPolicy,omitempty"`
	// WaitForEgress makes ADD ask the daemon too, since the pod may have an egress address.
	WaitForEgress bool `json:"waitForEgress,omitempty"`
	// Encrypted makes ADD fail while the rules that stop clear traffic are missing, as after a reboot.
	Encrypted bool `json:"encrypted,omitempty"`
	// FastPathConflist is the conflist's path while the fast path is on. ADD then gives the veth a clsact
	// qdisc, unless a plugin in that file needs the place.
	FastPathConflist string `json:"fastPathConflist,omitempty"`
}

// Usable lists, for each range that cannot be used as a whole, the parts that may go to new pods.
type Usable map[netip.Prefix][]ipam.Range

// Of returns the usable parts of any range.
func (u Usable) Of(subnet netip.Prefix) []ipam.Range {
	if parts, limited := u[subnet]; limited {
		return parts
	}
	return []ipam.Range{{Subnet: subnet, Gateway: owned.NodeAddr(subnet)}}
}

// OpenRanges returns all ranges that take new pods.
func (s State) OpenRanges() []netip.Prefix { return slices.Concat(s.Ranges, s.ExtraRanges) }

// Path returns the file's place in a data folder.
func Path(dataDir string) string { return filepath.Join(dataDir, "node.json") }

func file(dataDir string) statefile.File[State] {
	return statefile.File[State]{Path: Path(dataDir), Version: 1, Mode: 0o644}
}

// Read returns the state, and whether a daemon manages the node at all.
func Read(dataDir string) (state State, managed bool, err error) {
	managed, err = file(dataDir).Read(&state)
	if errors.Is(err, statefile.ErrDamaged) {
		err = fmt.Errorf("%w; podwayd will write it again", err)
	}
	return state, managed, err
}

// Write stores the state durably and reports whether it changed.
func Write(dataDir string, state State) (changed bool, err error) { return file(dataDir).Write(state) }
