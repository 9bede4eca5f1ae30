package enforce

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/reconcile"
)

// longestSweepRest lets one sweep, which reads the whole table, serve many pods in a busy cluster.
const longestSweepRest = 3 * time.Second

// sweeper is the part that deletes the flows between this node's isolated
// pods and addresses that pods on other nodes have given up.
type sweeper struct {
	runner    *reconcile.Runner
	conntrack conntrack

	mu                sync.Mutex
	vacated, isolated addrSet
}

func (s *sweeper) add(vacated, isolated addrSet) {
	if len(vacated) == 0 || len(isolated) == 0 {
		return
	}
	s.keep(vacated, isolated)
	s.runner.Wake()
}

func (s *sweeper) keep(vacated, isolated addrSet) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(vacated, s.vacated)
	maps.Copy(isolated, s.isolated)
	s.vacated, s.isolated = vacated, isolated
}

// Sync sweeps for all addresses that were added since the last good sweep.
func (s *sweeper) Sync(context.Context, bool) (reconcile.Result, error) {
	s.mu.Lock()
	vacated, isolated := s.vacated, s.isolated
	s.vacated, s.isolated = nil, nil
	s.mu.Unlock()
	if len(vacated) == 0 {
		return reconcile.Result{}, nil
	}
	err := s.conntrack.deleteFlows(func(addrs []netip.Addr) bool {
		return vacated.hasAny(addrs) && isolated.hasAny(addrs)
	})
	if err != nil {
		s.keep(vacated, isolated)
		return reconcile.Result{}, fmt.Errorf("connections of deleted pods may pass to the next owner of their "+
			"address (is nf_conntrack_netlink loaded?): %w", err)
	}
	return reconcile.Result{}, nil
}
