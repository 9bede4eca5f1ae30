// Package nodestate is the file through which the daemon tells the plugin what
// changes while a node runs. It survives a reboot, and it overrides the
// conflist, of which Multus and service meshes keep stale copies.
package nodestate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/podway/podway/internal/atomicfile"
)

const formatVersion = 1

// ErrNewer is the cause when the file was written in a later format.
var ErrNewer = errors.New("written by a newer Podway; upgrade this node again")

// State applies to the network owned.Network alone.
type State struct {
	// Ranges are the node's podCIDRs, at most one of each family.
	Ranges []netip.Prefix `json:"ranges"`
	// ExtraRanges are further ranges that take new pods.
	ExtraRanges []netip.Prefix `json:"extraRanges,omitempty"`
	// MTU is for new pods.
	MTU          int            `json:"mtu"`
	ServiceCIDRs []netip.Prefix `json:"serviceCIDRs,omitempty"`
	ClusterCIDRs []netip.Prefix `json:"clusterCIDRs,omitempty"`
	// Refusal, when set, is the message with which ADD fails.
	Refusal string `json:"refusal,omitempty"`
	// WaitForPolicy makes ADD ask the daemon before it adds a pod's routes.
	WaitForPolicy bool `json:"waitForPolicy,omitempty"`
	// Encrypted makes ADD fail while the rules that stop clear traffic are missing, as after a reboot.
	Encrypted bool `json:"encrypted,omitempty"`
	// FastPathConflist is the conflist's path while the fast path is on. ADD then gives the veth a clsact
	// qdisc, unless a plugin in that file needs the place.
	FastPathConflist string `json:"fastPathConflist,omitempty"`
}

// OpenRanges returns all ranges that take new pods.
func (s State) OpenRanges() []netip.Prefix { return slices.Concat(s.Ranges, s.ExtraRanges) }

type file struct {
	Version int `json:"version"`
	State
}

// Path returns the file's place in a data folder.
func Path(dataDir string) string { return filepath.Join(dataDir, "node.json") }

// Read returns the state, and whether a daemon manages the node at all.
func Read(dataDir string) (state State, managed bool, err error) {
	path := Path(dataDir)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return State{}, false, nil
	}
	if err != nil {
		return State{}, true, fmt.Errorf("reading the node's state: %w", err)
	}
	var f file
	err = json.Unmarshal(data, &f)
	if f.Version > formatVersion {
		return State{}, true, fmt.Errorf("%s has format %d: %w", path, f.Version, ErrNewer)
	}
	if err != nil {
		return State{}, true, fmt.Errorf("%s is damaged, and podwayd will write it again: %w", path, err)
	}
	return f.State, true, nil
}

// Write stores the state durably and reports whether it changed. It leaves a
// file of a newer format untouched.
func Write(dataDir string, state State) (changed bool, err error) {
	if _, _, err := Read(dataDir); errors.Is(err, ErrNewer) {
		return false, err
	}
	data, err := json.MarshalIndent(file{formatVersion, state}, "", "  ")
	if err != nil {
		return false, err
	}
	return atomicfile.Write(Path(dataDir), append(data, '\n'), 0o644)
}
