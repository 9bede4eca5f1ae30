package takeover

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"github.com/podway/podway/daemon/internal/feature/takeover/drivers"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/statefile"
)

// record is what a reboot would lose, and a return needs. Its slices are replaced, never changed.
type record struct {
	// network is not stored: the folder has its name.
	network *foreign.Driver
	// Node is the name of this one.
	Node   string         `json:"node"`
	Layout foreign.Layout `json:"layout"`
	// Ranges are the pod ranges that the network served here. They are empty on a node that never ran it.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
	// Own is what the network's nodes are told of this one, and nil until any are known.
	Own      *cluster.Foreign        `json:"own,omitempty"`
	Settings cluster.ForeignSettings `json:"settings"`
	// Sources are the addresses that the tunnels send from. Behind NAT they are not the public ones.
	Sources []netip.Addr `json:"sources,omitempty"`
	// MTU is that of the network's pods, and 0 if it is not known.
	MTU       int    `json:"mtu,omitempty"`
	BridgeMAC string `json:"bridgeMAC,omitempty"`
	// PodMetric is that of the network's IPv4 routes to its pods, where it has such routes and one was seen.
	PodMetric *int `json:"podMetric,omitempty"`
	// Conflists are the paths from which the network's configs were moved here.
	Conflists []string `json:"conflists,omitempty"`

	// Fenced says that host-local issues no more addresses. Waiting are its leases that are neither
	// adopted nor known to be stale.
	Fenced  bool            `json:"fenced,omitempty"`
	Waiting []foreign.Lease `json:"waiting,omitempty"`
	// OldPorts are the hostPorts that portmap wrote to legacy iptables.
	OldPorts []netconf.HostPort `json:"oldPorts,omitempty"`
	// PolicyRetired says that the network's policy rules no longer hold the links of its pods.
	PolicyRetired bool `json:"policyRetired,omitempty"`
	// IPv6Unenforced says that the network had no policy rules for IPv6, so that a return does not wait for any.
	IPv6Unenforced bool `json:"ipv6Unenforced,omitempty"`
	// Finished says that no node ran the network any more, so that its links and rules were removed.
	Finished bool `json:"finished,omitempty"`
	// Returning says that the pods are being given back, and Returned that they are the network's again.
	Returning bool `json:"returning,omitempty"`
	Returned  bool `json:"returned,omitempty"`
}

// recordFile is safe for concurrent use.
type recordFile struct {
	dir string
	// changed is called after each write.
	changed func()

	mu     sync.Mutex
	record record
	stored bool
}

const recordName = "record.json"

// recordedDriver returns the network from which the node was taken over, or nil.
func recordedDriver(dataDir string) *foreign.Driver {
	for _, driver := range drivers.All {
		if _, err := os.Lstat(filepath.Join(dataDir, driver.Name, recordName)); err == nil {
			return driver
		}
	}
	return nil
}

func openRecord(dataDir string, network *foreign.Driver) (*recordFile, error) {
	f := &recordFile{dir: filepath.Join(dataDir, network.Name), changed: func() {}}
	f.record.network, f.record.Layout = network, network.Layout
	var err error
	f.stored, err = f.file().Read(&f.record)
	if errors.Is(err, statefile.ErrDamaged) {
		err = fmt.Errorf("%w; without that file, the daemon learns what it can from the node again", err)
	}
	return f, err
}

func (f *recordFile) file() statefile.File[record] {
	return statefile.File[record]{Path: filepath.Join(f.dir, recordName), Version: 1, Mode: 0o644}
}

// saved is the place of a config that was moved here.
func (f *recordFile) saved(conflist string) string {
	return filepath.Join(f.dir, filepath.Base(conflist))
}

func (f *recordFile) get() record {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.record
}

func (f *recordFile) exists() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stored
}

// update stores a change durably, and only then shows it to others.
func (f *recordFile) update(change func(*record)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	next := f.record
	change(&next)
	written, err := f.file().Write(next)
	if err != nil {
		return fmt.Errorf("storing what a return to %s needs: %w", next.network.Title, err)
	}
	f.record, f.stored = next, true
	if written {
		f.changed()
	}
	return nil
}
