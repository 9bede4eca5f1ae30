package feature

import (
	"errors"
	"sync"

	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/statefile"
)

// StateFile is the node's state, of which several features each write a share. It is safe for concurrent use.
type StateFile struct {
	dataDir string
	mu      sync.Mutex
	state   nodestate.State
}

// OpenStateFile reads what the last daemon wrote.
func OpenStateFile(dataDir string) (*StateFile, error) {
	state, _, err := nodestate.Read(dataDir)
	if errors.Is(err, statefile.ErrNewer) {
		return nil, err
	}
	if err != nil {
		state.WaitForPolicy = true // there may be policies, so ADD waits until that is known
	}
	return &StateFile{dataDir: dataDir, state: state}, nil
}

// Path returns the file's place.
func (f *StateFile) Path() string { return nodestate.Path(f.dataDir) }

// Get returns the state as it is to be stored. The caller must not change its lists.
func (f *StateFile) Get() nodestate.State {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state
}

// Update changes the state and stores it. It writes nothing until the node's ranges are known.
func (f *StateFile) Update(change func(*nodestate.State)) (written bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.state)
	if len(f.state.Ranges) == 0 {
		return false, nil
	}
	return nodestate.Write(f.dataDir, f.state)
}
