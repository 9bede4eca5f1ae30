package egress

import (
	"errors"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/lan"
	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/statefile"
)

// record is in the data folder for as long as the feature is on. It outlasts a reboot, and the loss of the flag.
type record struct {
	// Namespaces are those that have the annotation. It is nil while they are not known.
	Namespaces map[string]model.Annotation `json:"namespaces"`
}

// memory lets a daemon go on after a restart, even with no API server. It is in the run folder, so after a reboot
// the node holds nothing.
type memory struct {
	// Topology has a file of its own, since it is large.
	Topology *model.Topology `json:"-"`
	// Links are the elections on the LANs, by link name, and Routed is the one for addresses announced by BGP.
	Links   map[string]lan.Stored `json:"links"`
	Routed  election.Snapshot     `json:"routed"`
	Holders map[netip.Addr]string `json:"holders"`
}

type files struct {
	record   statefile.File[record]
	memory   statefile.File[memory]
	topology statefile.File[model.Topology]
	marked   statefile.File[markedLinks]
}

func filesIn(dataDir string) files {
	inRunDir := func(name string) string { return filepath.Join(owned.RunDir(dataDir), name) }
	return files{
		record:   statefile.File[record]{Path: filepath.Join(dataDir, "egress.json"), Version: 1, Mode: 0o600},
		memory:   statefile.File[memory]{Path: inRunDir("egress-holders.json"), Version: 1, Mode: 0o600},
		marked:   statefile.File[markedLinks]{Path: inRunDir("egress-links.json"), Version: 1, Mode: 0o600},
		topology: statefile.File[model.Topology]{Path: inRunDir("egress-nodes.json"), Version: 1, Mode: 0o600},
	}
}

// readRecord leaves Namespaces nil unless they are known, so a damaged record makes the daemon wait for the API server.
func (f files) readRecord() (r record, exists bool, err error) {
	exists, err = f.record.Read(&r)
	if !errors.Is(err, statefile.ErrNewer) {
		err = nil
	}
	return r, exists, err
}

// readMemory leaves out what it cannot read. The addresses are then elected anew.
func (f files) readMemory() (m memory) {
	var t model.Topology
	_, memoryErr := f.memory.Read(&m)
	_, topologyErr := f.topology.Read(&t)
	if memoryErr != nil || topologyErr != nil || slices.Contains(t.Members, nil) || t.Member(t.Self) == nil {
		return memory{}
	}
	m.Topology = &t
	return m
}

// writeTopology removes the file if there is no topology.
func (f files) writeTopology(t *model.Topology) (err error) {
	if t == nil {
		_, err = feature.RemoveFiles(f.topology.Path)
	} else {
		_, err = f.topology.Write(*t)
	}
	return err
}
