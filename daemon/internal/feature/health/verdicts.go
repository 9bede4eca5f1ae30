package health

import (
	"fmt"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
)

// health is the verdict on one peer.
func (tr *tracker) health(t *target, now time.Time) status.PeerHealth {
	peer := tr.network.Peers.Find(t.name)
	switch {
	case peer == nil || t.misses == 0 && !t.everAnswered:
		return status.PeerUnknown
	case t.misses <= 2 && t.everAnswered:
		return status.PeerAnswers
	case peer.Node.Readiness == cluster.NotReady:
		return status.PeerDown
	case t.misses >= missesToCut && t.upAnswers >= missesToCut && t.upLast.Sub(t.upSince) >= silenceToCut:
		return status.PeerCut
	case t.upAnswers > 0:
		return status.PeerUnknown
	case peer.Node.Readiness == cluster.Ready && t.misses >= missesToCut && now.Sub(t.silentSince) >= readyOutlives:
		return status.PeerCut // a firewall drops ICMP between the nodes too
	default:
		return status.PeerDown
	}
}

// problems has one for each of a few peers that are cut off, and one for a path on which no peer answers.
func (tr *tracker) problems(now time.Time) (problems []problem.Problem) {
	cut := map[plan.Path]int{}
	for _, t := range tr.suspects {
		if tr.health(t, now) != status.PeerCut {
			continue
		}
		cut[t.path]++
		p := problem.New(plan.PeerUnreachable, "node %s is up, but does not answer %s", t.name, tr.remedy(t.path))
		p.Peer = t.name
		problems = append(problems, p)
	}
	for path, peers := range cut {
		if peers > 1 && now.Sub(tr.lastAnswer[path]) >= silenceToCut {
			problems = append(problems, problem.New(plan.PeerUnreachable,
				"of the nodes that are up, none answers %s", tr.remedy(path)))
		}
	}
	return problems
}

func (tr *tracker) remedy(path plan.Path) string {
	if path == plan.Direct {
		return "on the direct path: let the network carry pod addresses, or use --mode auto"
	}
	way, flag := "the tunnel", "--vxlan-port"
	if path == plan.Encrypted {
		way, flag = "WireGuard", "--wireguard-port"
	}
	return fmt.Sprintf("through %s: open UDP port %d between the nodes, both ways, and see that podwayd runs on "+
		"each with the same %s; \"podwayctl check\" tells more", way, tr.port(path), flag)
}

// mayBeCutOff reports whether no peer has answered yet, while some are up or may be.
func (tr *tracker) mayBeCutOff(now time.Time) bool {
	if len(tr.lastAnswer) > 0 {
		return false
	}
	listening := now.Sub(tr.began) < firstImpression
	return slices.ContainsFunc(tr.network.Peers, func(peer *plan.Peer) bool {
		t := tr.current(peer)
		// A cluster file also lists the nodes whose daemon has never run.
		if t == nil || t.closed && peer.Node.FromFile || peer.Node.Readiness == cluster.NotReady {
			return false
		}
		return listening || t.upAnswers > 0
	})
}

// silentAndTroubled names the suspects that have a problem in the plan, such as an address that another has too.
func (tr *tracker) silentAndTroubled() map[string]bool {
	silent := map[string]bool{}
	for _, t := range tr.suspects {
		if peer := tr.network.Peers.Find(t.name); peer != nil && len(peer.Problems) > 0 && t.misses > 1 {
			silent[t.name] = true
		}
	}
	return silent
}

func (p *part) describe(s *status.Node) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.PeerHealth = map[status.PeerHealth]int{}
	for _, t := range p.tracker.targets {
		s.PeerHealth[p.tracker.health(t, time.Now())]++
	}
}

func (p *part) describePeers(peers []status.Peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range peers {
		if t := p.tracker.targets[peers[i].Name]; t != nil {
			peers[i].Health = p.tracker.health(t, time.Now())
		}
	}
}
