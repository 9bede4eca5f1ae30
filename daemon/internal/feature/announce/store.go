package announce

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"

	"github.com/podway/podway/daemon/internal/lan"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/statefile"
)

// stored is what lets a daemon go on after a restart, even with no API server. It is kept in the run folder, so it
// does not outlast a reboot, after which the node holds nothing.
type stored struct {
	View *balancer.View `json:"view"`
	// Links are by name.
	Links map[string]lan.Stored `json:"links"`
	// held is all addresses that the node held. It has a file of its own, which every release reads and writes.
	held election.Holdings
}

func (s stored) heldOnLinks() election.Holdings {
	held := election.Holdings{}
	for _, link := range s.Links {
		maps.Copy(held, link.Held)
	}
	return held
}

func holdingsPath(dataDir string) string {
	return filepath.Join(owned.RunDir(dataDir), "load-balancer.json")
}

type store struct {
	dataDir string
	file    statefile.File[stored]
}

func newStore(dataDir string) *store {
	path := filepath.Join(owned.RunDir(dataDir), "load-balancer-view.json")
	return &store{dataDir: dataDir, file: statefile.File[stored]{Path: path, Version: 1, Mode: 0o600}}
}

// read leaves out what it cannot read: the addresses are then elected anew, and write reports a file that is refused.
func (s *store) read() stored {
	var held election.Holdings
	if data, err := os.ReadFile(holdingsPath(s.dataDir)); err == nil {
		_ = json.Unmarshal(data, &held)
	}
	var state stored
	_, _ = s.file.Read(&state)
	// If the files disagree, a daemon that writes only the holdings has run since.
	if !maps.Equal(held, state.heldOnLinks()) {
		return stored{held: held}
	}
	state.held = held
	return state
}

func (s *store) write(state stored) error {
	data, err := json.Marshal(state.heldOnLinks())
	if err != nil {
		return err
	}
	_, err = atomicfile.Write(holdingsPath(s.dataDir), data, 0o644)
	_, viewErr := s.file.Write(state)
	return errors.Join(err, viewErr)
}
