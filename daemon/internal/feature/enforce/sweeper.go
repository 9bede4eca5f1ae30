package enforce

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/wake"
)

// sweeper deletes, in the background, the flows between this node's isolated
// pods and addresses that pods on other nodes have given up.
type sweeper struct {
	problems  *problem.List
	wake      wake.Signal
	conntrack conntrack

	mu                sync.Mutex
	vacated, isolated addrSet
}

func (s *sweeper) add(vacated, isolated addrSet) {
	if len(vacated) == 0 || len(isolated) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(vacated, s.vacated)
	maps.Copy(isolated, s.isolated)
	s.vacated, s.isolated = vacated, isolated
	s.wake.Raise()
}

func (s *sweeper) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		}
		s.mu.Lock()
		vacated, isolated := s.vacated, s.isolated
		s.vacated, s.isolated = nil, nil
		s.mu.Unlock()

		start := time.Now()
		err := s.conntrack.deleteFlows(func(addrs []netip.Addr) bool {
			return vacated.hasAny(addrs) && isolated.hasAny(addrs)
		})
		// A sweep reads the whole table, so in a busy cluster each serves many pods.
		rest := min(20*time.Since(start), 3*time.Second)
		if err == nil {
			s.problems.Set(flowsSource)
		} else {
			s.problems.Set(flowsSource, problem.New(NotEnforced,
				"connections of deleted pods may pass to the next owner of their address (is nf_conntrack_netlink "+
					"loaded?): %v", err))
			s.add(vacated, isolated)
			rest = recheckInterval
		}
		select {
		case <-ctx.Done():
		case <-time.After(rest):
		}
	}
}
