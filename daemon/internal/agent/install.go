package agent

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/feature/install"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/nodestate"
)

// settleTime bounds the wait for probes before a node's first pod. A later
// change of path would reset connections that are masqueraded to the old link.
const settleTime = 1500 * time.Millisecond

// install writes the plugins and then the conflist, which makes the node Ready.
func (a *agent) install(p *pass) {
	conflist := install.Conflist{
		Dir: a.cfg.CNIConfDir, CNIVersion: a.cfg.CNIVersion, DataDir: a.cfg.DataDir, Ranges: a.in.Self.Ranges,
		MTU: a.local.PodMTU,
	}
	first := !a.ready.Load()
	p.planned = p.planned || first
	written, err := a.plugins.Apply()
	for _, path := range written {
		a.note(p, true, path)
	}
	if err = errors.Join(err, a.writeState(p)); err == nil {
		if first && !a.mayOpen(conflist) {
			return
		}
		var changed bool
		changed, err = conflist.Apply()
		a.note(p, changed, conflist.Path())
	}
	if a.report("install", InstallFailed, err); err != nil {
		a.queue.add(filesChanged, time.Second)
		return
	}
	a.problems.Set("foreign config", conflist.Foreign()...)
	if a.publisher != nil {
		a.publisher.SetRefusal(a.local.Refusal)
	}
	if first {
		a.ready.Store(true)
		a.queue.add(podsChanged, 0)
		a.queue.add(tidy, tidyAfter)
		slog.Info("ready", "conflist", conflist.Path())
	}
}

// mayOpen says whether the node is fit for pods: policies are in force, and paths have settled.
func (a *agent) mayOpen(conflist install.Conflist) bool {
	if !a.policySynced() {
		return false
	}
	wait := settleTime - time.Since(a.synced)
	if _, err := os.Stat(conflist.Path()); err == nil || wait <= 0 {
		return true
	}
	for _, peer := range a.peers {
		if slices.ContainsFunc(peer.Ranges, func(r plan.Range) bool { return r.Reason == plan.ProbesFail }) {
			a.queue.add(filesChanged, wait)
			return false
		}
	}
	return true
}

func (a *agent) writeState(p *pass) error {
	changed, err := a.state.update(func(s *nodestate.State) {
		s.Ranges, s.MTU, s.Refusal = a.in.Self.Ranges, a.local.PodMTU, a.local.Refusal
		s.ServiceCIDRs, s.ClusterCIDRs, s.Encrypted = a.local.ServiceCIDRs, a.local.ClusterCIDRs, a.cfg.Encrypt
	})
	a.note(p, changed && err == nil, a.state.path())
	return err
}

// stateFile is the node's state, which the loop and the policy enforcer both write.
type stateFile struct {
	dataDir string
	mu      sync.Mutex
	state   nodestate.State
}

func openStateFile(dataDir string) (*stateFile, error) {
	state, _, err := nodestate.Read(dataDir)
	if errors.Is(err, nodestate.ErrNewer) {
		return nil, err
	}
	// With the file damaged there may be policies, so ADD waits until that is known.
	state.WaitForPolicy = state.WaitForPolicy || err != nil
	return &stateFile{dataDir: dataDir, state: state}, nil
}

func (f *stateFile) path() string { return nodestate.Path(f.dataDir) }

// update writes nothing until the node's ranges are known.
func (f *stateFile) update(change func(*nodestate.State)) (changed bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if change(&f.state); len(f.state.Ranges) == 0 {
		return false, nil
	}
	return nodestate.Write(f.dataDir, f.state)
}
