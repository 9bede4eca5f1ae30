package flannel

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/flannel"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/owned"
)

const recordVersion = 1

// record is what a reboot would lose, and a return to flannel needs. Its slices are replaced, never changed.
type record struct {
	Version int `json:"version"`
	// Node is the name of this one.
	Node   string         `json:"node"`
	Layout flannel.Layout `json:"layout"`
	// Ranges are the pod ranges that flannel served here. They are empty on a node that never ran it.
	Ranges []netip.Prefix `json:"ranges,omitempty"`
	// Own is what flannel's nodes are told of this one, and nil until any are known.
	Own      *cluster.Flannel        `json:"own,omitempty"`
	Settings cluster.FlannelSettings `json:"settings"`
	// Sources are the addresses that the tunnels send from. Behind NAT they are not the public ones.
	Sources []netip.Addr `json:"sources,omitempty"`
	// MTU is that of flannel's pods, and 0 if it is not known.
	MTU       int    `json:"mtu,omitempty"`
	BridgeMAC string `json:"bridgeMAC,omitempty"`
	// Conflists are the paths from which flannel's configs were moved here.
	Conflists []string `json:"conflists,omitempty"`

	// Fenced says that host-local issues no more addresses. Waiting are its leases that are neither
	// adopted nor known to be stale.
	Fenced  bool            `json:"fenced,omitempty"`
	Waiting []flannel.Lease `json:"waiting,omitempty"`
	// OldPorts are the hostPorts that portmap wrote to legacy iptables.
	OldPorts []netconf.HostPort `json:"oldPorts,omitempty"`
	// Finished says that no node ran flannel any more, so that its links and rules were removed.
	Finished bool `json:"finished,omitempty"`
	// Returning says that the pods are being given back, and Returned that they are flannel's again.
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
}

func openRecord(dataDir string) (*recordFile, error) {
	f := &recordFile{dir: filepath.Join(dataDir, owned.FlannelFolder), changed: func() {}}
	f.record.Layout = flannel.UsualLayout
	data, err := os.ReadFile(f.path())
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &f.record)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w; without that file, the daemon learns what it can from the node again",
			f.path(), err)
	}
	if f.record.Version > recordVersion {
		return nil, fmt.Errorf("%s was written by a newer Podway; upgrade this node again", f.path())
	}
	return f, nil
}

func (f *recordFile) path() string { return filepath.Join(f.dir, "record.json") }

// saved is the place of a config that was moved here.
func (f *recordFile) saved(conflist string) string {
	return filepath.Join(f.dir, filepath.Base(conflist))
}

func (f *recordFile) get() record {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.record
}

func (f *recordFile) exists() bool { return f.get().Version != 0 }

// update stores a change durably, and only then shows it to others.
func (f *recordFile) update(change func(*record)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	next := f.record
	next.Version = recordVersion
	change(&next)
	data, err := json.MarshalIndent(next, "", "  ")
	if err != nil {
		return err
	}
	written, err := atomicfile.Write(f.path(), append(data, '\n'), 0o644)
	if err != nil {
		return fmt.Errorf("storing what a return to flannel needs: %w", err)
	}
	f.record = next
	if written {
		f.changed()
	}
	return nil
}
