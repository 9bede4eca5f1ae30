package enforce

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/kernel/conntrack"
)

const (
	// longestSweepRest lets one sweep, which reads the whole table, serve many pods in a busy cluster.
	longestSweepRest = 3 * time.Second
	// lateAnswerHold is the least time for which a lateAnswer is dropped.
	lateAnswerHold = 10 * time.Second
	// rulesPatience is how long a sweep waits for the rules that drop late answers.
	rulesPatience = 5 * time.Second
)

// lateAnswer is what a pod still sends from the port at which it served a
// client that has gone. With the conntrack entry deleted, such a packet would
// open a flow of the pod's own, and the next owner of the client's address
// could pass as its replies.
type lateAnswer struct {
	protocol uint8
	server   netip.AddrPort
	client   netip.Addr
}

type lateAnswers map[lateAnswer]bool

// remoteFlows is the part that deletes the flows between this node's isolated
// pods and addresses that pods on other nodes have given up.
type remoteFlows struct {
	// runner is this part's own, and rules that of the part that writes the table.
	runner, rules *reconcile.Runner
	flows         flowTable

	mu                sync.Mutex
	vacated, isolated addrSet
	heldSince         map[lateAnswer]time.Time
	// written, if set, is to be closed once all of heldSince is in the kernel.
	written chan struct{}
}

func (s *remoteFlows) add(vacated, isolated addrSet) {
	if len(vacated) == 0 || len(isolated) == 0 {
		return
	}
	s.keep(vacated, isolated)
	s.runner.Wake()
}

func (s *remoteFlows) keep(vacated, isolated addrSet) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(vacated, s.vacated)
	maps.Copy(isolated, s.isolated)
	s.vacated, s.isolated = vacated, isolated
}

// Sync sweeps for all addresses that were added since the last good sweep.
func (s *remoteFlows) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	s.mu.Lock()
	vacated, isolated := s.vacated, s.isolated
	s.vacated, s.isolated = nil, nil
	s.mu.Unlock()
	if len(vacated) == 0 {
		return reconcile.Result{}, nil
	}
	if err := s.sweep(ctx, vacated, isolated); err != nil {
		s.keep(vacated, isolated)
		return reconcile.Result{}, fmt.Errorf(
			"connections of deleted pods may pass to the next owner of their address: %w", err)
	}
	return reconcile.Result{}, nil
}

func (s *remoteFlows) sweep(ctx context.Context, vacated, isolated addrSet) error {
	stale := func(flow conntrack.Flow) bool { return vacated.touches(flow) && isolated.touches(flow) }
	found, answers := false, lateAnswers{}
	err := s.flows.each(func(flow conntrack.Flow) {
		if !stale(flow) {
			return
		}
		found = true
		if server := flow.Reply.Source; isolated[server.Addr()] && server.Port() != 0 {
			answers[lateAnswer{flow.Protocol, server, flow.Reply.Dest.Addr()}] = true
		}
	})
	if err != nil || !found {
		return err
	}
	if len(answers) > 0 {
		select {
		case <-s.hold(answers):
		case <-time.After(rulesPatience):
		case <-ctx.Done():
		}
	}
	return s.flows.delete(stale)
}

// hold asks for rules that drop the answers. The channel is closed once they are in force.
func (s *remoteFlows) hold(answers lateAnswers) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.heldSince == nil {
		s.heldSince = map[lateAnswer]time.Time{}
	}
	for answer := range answers {
		s.heldSince[answer] = time.Now()
	}
	s.written = make(chan struct{})
	s.rules.Hurry()
	return s.written
}

// held returns the answers to drop now. The caller calls written once they are in the kernel.
func (s *remoteFlows) held() (answers lateAnswers, written func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.heldSince, func(_ lateAnswer, since time.Time) bool { return time.Since(since) > lateAnswerHold })
	answers = lateAnswers{}
	for answer := range s.heldSince {
		answers[answer] = true
	}
	waiting := s.written
	return answers, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if waiting != nil && waiting == s.written {
			close(waiting)
			s.written = nil
		}
	}
}
