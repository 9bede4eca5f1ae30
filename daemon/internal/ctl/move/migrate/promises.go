package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/trial"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

const (
	// witnessesOfAKind is how many nodes of each of the two networks a node is tested with.
	witnessesOfAKind = 2
	probeTimeout     = 3 * time.Second
	// settleTime is how long the promises may take to hold.
	settleTime = 30 * time.Second
)

// site is a node with listeners, and on Podway's a pod of its own.
type site struct {
	node
	trial.Site
	client *session.Client
	mtu    int
}

// test sends packets both ways between a node and some others of each network.
func (r Run) test(ctx context.Context, name string, podway bool) error {
	r.Progress(name, "testing the promises")
	return r.await(ctx, min(r.Timeout, settleTime), func() error {
		nodes, err := r.nodes(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(nodes, func(n node) bool { return n.Name == name })
		if i < 0 || nodes[i].Announced != podway {
			return errors.New("its Node does not show the change")
		}
		var sites []*site
		for _, n := range append([]node{nodes[i]}, witnesses(nodes, i)...) {
			s, err := r.open(ctx, n)
			if err != nil {
				return fmt.Errorf("node %s cannot take part in the test: %w", n.Name, err)
			}
			defer s.client.Close()
			sites = append(sites, s)
		}
		if podway {
			err = r.checkAdopted(ctx, sites[0])
		}
		for _, other := range sites {
			err = cmp.Or(err, sites[0].reach(ctx, other))
			if other != sites[0] {
				err = cmp.Or(err, other.reach(ctx, sites[0]))
			}
		}
		return err
	})
}

// witnesses begin after the node, so that a run uses them all in turn.
func witnesses(nodes []node, after int) (chosen []node) {
	counts := map[bool]int{}
	for _, n := range slices.Concat(nodes[after+1:], nodes[:after]) {
		if n.ready && (n.Announced || n.RunsForeign()) && counts[n.Announced] < witnessesOfAKind {
			counts[n.Announced]++
			chosen = append(chosen, n)
		}
	}
	return chosen
}

func (r Run) open(ctx context.Context, n node) (*site, error) {
	client, err := r.dial(ctx, r.Plan.sets, n)
	if err != nil {
		return nil, err
	}
	s := &site{node: n, client: client}
	var mtuErr error
	if n.Announced {
		var daemon status.Node
		daemon, mtuErr = session.Status.Call(ctx, client, session.None{})
		s.mtu = daemon.MTU
		s.Site, err = session.OpenTrial.Call(ctx, client, 0)
	} else {
		var survey status.Survey
		survey, mtuErr = session.Survey.Call(ctx, client, r.describe(n))
		s.mtu = cmp.Or(survey.TunnelMTU, survey.PodMTU, trial.SmallPing)
		s.Site, err = session.OpenForeignTrial.Call(ctx, client, r.describe(n))
	}
	if err := cmp.Or(mtuErr, err); err != nil {
		client.Close()
		return nil, err
	}
	return s, nil
}

// checkAdopted fails unless each pod that runs on the node has a lease of Podway's for its address.
func (r Run) checkAdopted(ctx context.Context, s *site) error {
	pods, err := r.API.PodsWithNetwork(ctx, s.Name)
	if err != nil {
		return err
	}
	leases, err := session.Leases.Call(ctx, s.client, session.None{})
	if err != nil {
		return err
	}
	for _, pod := range pods {
		addr, _ := netip.ParseAddr(pod.Status.PodIP)
		if !slices.ContainsFunc(leases, func(l status.Lease) bool { return slices.Contains(l.Addresses, addr) }) {
			return fmt.Errorf("pod %s/%s, at %s, was not adopted", pod.Namespace, pod.Name, addr)
		}
	}
	return nil
}

// reach tests one direction. The other network masquerades what its pods send to nodes, so that is left out.
func (s *site) reach(ctx context.Context, to *site) error {
	ways := [][2]trial.End{{trial.Node, trial.Pod}}
	if s != to {
		ways = append(ways, [2]trial.End{trial.Pod, trial.Pod})
	}
	if s.Announced && to.Announced {
		ways = append(ways, [2]trial.End{trial.Pod, trial.Node})
	}
	var probes []trial.Probe
	for _, v6 := range []bool{false, true} {
		for _, way := range ways {
			if target := to.Listener(way[1], v6); target.IsValid() && s.Listener(way[0], v6).IsValid() {
				probes = append(probes, trial.Probe{
					From: way[0], To: target, Size: min(s.mtu, to.mtu), Timeout: probeTimeout,
				})
			}
		}
	}
	results, err := session.Send.Call(ctx, s.client, probes)
	if err != nil {
		return fmt.Errorf("sending from node %s: %w", s.Name, err)
	}
	for i, result := range results[:min(len(results), len(probes))] {
		probe := probes[i]
		way := fmt.Sprintf("from the %s on %s to %s on %s", probe.From, s.Name, probe.To.Addr(), to.Name)
		switch {
		case result.TCPError != "":
			return fmt.Errorf("TCP %s failed: %s", way, result.TCPError)
		case result.Seen != result.Source:
			return fmt.Errorf("TCP %s was sent from %s, and came from %s", way, result.Source, result.Seen)
		case result.Largest > 0 && result.Largest < probe.Size:
			return fmt.Errorf("%s, packets of %d bytes pass, but not of %d", way, result.Largest, probe.Size)
		}
	}
	return nil
}
