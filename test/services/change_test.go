package services

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func (s *scene) open(from *lab.Host, transport lab.Transport, to netip.AddrPort) net.Conn {
	s.Helper()
	conn, err := dial(from, transport, to, lab.Patience)
	lab.Must(s, "connecting", err)
	s.Cleanup(func() { _ = conn.Close() })
	return conn
}

// await waits until each connection, which keeps its port, gets one of the answers.
func (s *scene) await(conns []net.Conn, want ...string) {
	s.Helper()
	for _, conn := range conns {
		lab.Eventually(s, fmt.Sprintf("the flow to %s gets %q", conn.RemoteAddr(), want), func() error {
			if a := exchange(conn, silence/2); !slices.Contains(want, a.who) {
				return fmt.Errorf("it gets %q", a.who)
			}
			return nil
		})
	}
}

// load makes new TCP connections until stop is called, and fails the test for each that no backend answers.
func (s *scene) load(from *lab.Host, targets []netip.AddrPort) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for i := 0; !stopped.Load() || i < 100; i++ {
			to := targets[i%len(targets)]
			if a := probe(from, lab.TCP, to, lab.Patience); !a.seen.IsValid() {
				s.Errorf("connection %d from %s to %s: %s", i, from.Name, to, a.who)
				return
			}
			time.Sleep(2 * time.Millisecond)
		}
	})
	stop = func() { stopped.Store(true); running.Wait() }
	s.Cleanup(stop)
	return stop
}

func connectionsOutliveTheirEndpoint(s *scene) {
	client, v := s.pods[0][0].Host, s.newService("", s.pods[2][0])
	s.expect(client, v.inside(), "a3")
	conns := []net.Conn{s.open(client, lab.TCP, v.inside()[0]), s.open(client, lab.TCP, v.inside()[1])}
	s.setBackends(v)
	s.expect(client, v.inside(), refused)
	s.await(conns, "a3")
}

func noConnectionFailsWhileEndpointsChange(s *scene) {
	all := slices.Concat(s.pods[0][1:], s.pods[1][:], s.pods[2][:])
	client := s.pods[0][0].Host
	for _, spec := range []string{"", "sessionAffinity: ClientIP"} {
		v := s.newService(spec, all[0])
		s.expect(client, v.inside(), "b1")
		stop := s.load(client, v.inside())
		for round := range 25 {
			all = append(all[1:], all[0])
			s.setBackends(v, all[:1+round*3%len(all)]...)
		}
		s.setBackends(v, s.visitors[1])
		s.expect(client, v.inside(), "visitor2")
		stop()
	}
}

func (s *scene) senders(v *service) (conns []net.Conn) {
	for _, to := range v.inside() {
		conns = append(conns, s.open(s.pods[0][0].Host, lab.UDP, to))
	}
	for _, to := range append(v.outside(), at(s.Nodes[0].Addrs, v.nodePort)...) {
		conns = append(conns, s.open(s.visitors[0].Host, lab.UDP, to))
	}
	return append(conns, s.open(s.pods[0][0].Host, lab.UDP, at(s.Nodes[1].Addrs, v.nodePort)[0]))
}

func (s *scene) awaitNoBackend(conns []net.Conn) {
	s.Helper()
	for _, conn := range conns {
		lab.Eventually(s, fmt.Sprintf("the flow to %s ends", conn.RemoteAddr()), func() error {
			if a := exchange(conn, silence/2); a.seen.IsValid() {
				return fmt.Errorf("%s answers", a.who)
			}
			return nil
		})
	}
}

func udpSenderFollowsEveryChange(s *scene) {
	v := s.newService("type: LoadBalancer")
	senders := s.senders(v)
	s.await(senders, refused)
	s.setBackends(v, s.pods[1][0])
	s.await(senders, "a2")
	s.setBackends(v, s.pods[2][0])
	s.await(senders, "a3")
	s.setBackends(v)
	s.await(senders, refused)
	s.setBackends(v, s.pods[0][1])
	s.await(senders, "b1")
	s.api.Delete(servicesPath + v.name)
	s.awaitNoBackend(senders)
}

func udpSenderFollowsChangesMadeWhileTheDaemonWasDown(s *scene) {
	n := s.Nodes[0]
	moved, deleted := s.newService("type: LoadBalancer", s.pods[1][0]), s.newService("type: LoadBalancer", s.pods[1][0])
	toMoved, toDeleted := s.senders(moved), s.senders(deleted)
	s.await(append(toMoved, toDeleted...), "a2")
	_ = n.Daemon.Stop(syscall.SIGKILL)
	s.setBackends(moved, s.pods[2][0])
	s.api.Delete(servicesPath + deleted.name)
	s.expect(s.pods[0][0].Host, moved.inside(), "a2") // the rules outlive the daemon
	s.restart(n, proxyFlag)
	s.await(toMoved, "a3")
	s.awaitNoBackend(toDeleted)
}

func (s *scene) firstBackend(from *lab.Host, to netip.AddrPort) (first answer) {
	lab.Eventually(s, "the Service answers", func() error {
		first = probe(from, lab.TCP, to, silence)
		if !first.seen.IsValid() {
			return fmt.Errorf("it is %s", first.who)
		}
		return nil
	})
	return first
}

func affinityEndsAfterItsTimeout(s *scene) {
	client := s.pods[0][0].Host
	v := s.newService("sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 1}}",
		slices.Concat(s.pods[1][:], s.pods[2][:], s.pods[0][1:])...)
	first := s.firstBackend(client, v.inside()[0])
	lab.Eventually(s, "a client that paused gets another endpoint", func() error {
		time.Sleep(1100 * time.Millisecond)
		if a := probe(client, lab.TCP, v.inside()[0], lab.Patience); a == first || !a.seen.IsValid() {
			return fmt.Errorf("it gets %s", a.who)
		}
		return nil
	})
}

// The endpoint on the node's own network is reached through another hook than the others.
func affinityHoldsAtEveryWayIn(s *scene) {
	n := s.Nodes[2]
	host := newBackend(s, n.Host, n.Addrs, n.Name)
	for _, spec := range []string{"type: LoadBalancer", localBalancer} {
		v := s.newService(spec+", sessionAffinity: ClientIP", host)
		targets := append(v.outside(), at(n.Addrs, v.nodePort)...)
		clients := []*lab.Host{s.visitors[2].Host, s.pods[2][1].Host}
		for _, client := range clients {
			s.expect(client, targets, n.Name)
		}
		s.setBackends(v, host, s.pods[2][0], s.pods[1][0])
		s.expect(clients[0], s.newService("", s.pods[2][0]).inside(), "a3") // whose slices come later
		for _, client := range clients {
			s.expect(client, targets, n.Name)
		}
		s.setBackends(v, s.pods[2][0])
		for _, client := range clients {
			s.expect(client, targets, "a3")
		}
	}
}

func affinityOutlivesChangesAndARestart(s *scene) {
	n, client, all := s.Nodes[0], s.pods[0][0].Host, slices.Concat(s.pods[1][:], s.pods[2][:])
	v := s.newService("type: NodePort, sessionAffinity: ClientIP", all...)
	first := s.firstBackend(client, v.inside()[0]).who
	targets := []netip.AddrPort{v.inside()[0], at(n.Addrs, v.nodePort)[0]}
	stays := func(who, when string) {
		s.Helper()
		for _, to := range targets {
			for a := range survey(client, lab.TCP, to, lab.Patience) {
				if a.who != who {
					s.Fatalf("%s, %s leads to %s and not to %s", when, to, a.who, who)
				}
			}
		}
	}
	// change also waits for the daemon, through a Service whose slices come later.
	change := func(backends ...backend) {
		s.setBackends(v, backends...)
		s.expect(client, s.newService("", s.pods[0][1]).inside(), "b1")
	}
	stays(first, "at first")
	i := slices.IndexFunc(all, func(b backend) bool { return b.Name == first })
	change(s.pods[0][1], all[(i+1)%len(all)], all[i])
	stays(first, "after other endpoints changed")
	s.setSlice(v, "newer", otherPort, member{all[(i+2)%len(all)], ""})
	change(s.pods[0][1], all[i])
	stays(first, "after an endpoint with another port came")
	s.restart(n, proxyFlag)
	stays(first, "after a restart")
	s.setSlice(v, "newer", otherPort)
	change(s.pods[0][1])
	s.expect(client, targets, "b1")
	stays("b1", "after its endpoint left")
	change(append(all, s.pods[0][1])...)
	stays("b1", "after the old endpoint came back")
}

func (s *scene) part(n *lab.Node, name string) (part struct{ Writes, Repairs int }) {
	s.Helper()
	for _, p := range decode[struct {
		Parts []struct {
			Name            string
			Writes, Repairs int
		}
	}](s, s.podwayctl(n, "status", "-o", "json")).Parts {
		if p.Name == name {
			part.Writes, part.Repairs = p.Writes, p.Repairs
			return part
		}
	}
	s.Fatalf("the daemon has no part %q", name)
	return part
}

func nothingIsWrittenUntilAllIsSeen(s *scene) {
	n, client := s.Nodes[0], s.pods[0][0].Host
	v := s.newService("", s.pods[2][0], s.pods[2][1])
	s.expect(client, v.inside(), "a3", "b3")
	// This drops the chains that no Service needs any more.
	s.restart(n, proxyFlag)
	s.setBackends(v, s.pods[1][0], s.pods[2][0], s.pods[2][1]) // whose slot is not that of its address
	s.expect(client, v.inside(), "a2", "a3", "b3")

	const role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/podway-services"
	s.api.Patch(role, `{"rules": [{"apiGroups": [""], "resources": ["services"], "verbs": ["list", "watch"]}]}`)
	_ = n.Daemon.Stop(syscall.SIGTERM)
	s.StartDaemon(n, proxyFlag)
	testkit.WaitProblem(s, n, "watching endpointslices", "forbidden")
	s.expect(client, v.inside(), "a2", "a3", "b3")
	grantRights(s, s.api)
	n.WaitReady()
	if writes := s.part(n, "services").Writes; writes != 0 {
		s.Errorf("a restart took %d writes", writes)
	}
}

func damageIsRepaired(s *scene) {
	n, client, v := s.Nodes[0], s.pods[0][0].Host, s.newService("", s.pods[1][0])
	s.expect(client, v.inside(), "a2")
	for i, damage := range []string{
		"flush map inet %s endpoints4", "flush chain inet %s prerouting", "delete table inet %s",
	} {
		before := s.part(n, "services").Repairs
		n.Run("nft", fmt.Sprintf(damage, owned.ServicesTable))
		s.expect(client, v.inside(), "a2")
		lab.Eventually(s, fmt.Sprint("repair ", i, " is counted"), func() error {
			if s.part(n, "services").Repairs == before {
				return fmt.Errorf("there are still %d", before)
			}
			return nil
		})
	}
}
