package services

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

var (
	seed        = flag.Uint64("seed", 1, "of the Services that are compared with kube-proxy")
	randomCount = flag.Int("services", 8, "how many Services are compared with kube-proxy")
	largest     = flag.Int("endpoints", 1025, "of the largest Service that is compared with kube-proxy")
)

// modes has kube-proxy's mode on each node.
var modes = []string{"nftables", "iptables-nft", "iptables-legacy"}

func startKubeProxy(t testing.TB, api *testkit.APIServer, n *lab.Node, mode string) *lab.Process {
	mode, backEnd, _ := strings.Cut(mode, "-")
	cmd := api.KubeProxy(n, mode)
	if backEnd == "legacy" {
		dir := t.TempDir()
		for _, name := range strings.Fields("iptables iptables-save iptables-restore") {
			for _, link := range []string{name, strings.Replace(name, "ip", "ip6", 1)} {
				lab.Must(t, "linking "+link, os.Symlink(testkit.Path("iptables-legacy"), filepath.Join(dir, link)))
			}
		}
		cmd.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
	}
	return n.Start(cmd)
}

func (s *scene) randomService(random *rand.Rand) *service {
	oneOf := func(options ...string) string { return options[random.IntN(len(options))] }
	spec := oneOf("", "externalIPs: $EXTERNAL, ", "type: NodePort, ", "type: LoadBalancer, ", "type: LoadBalancer, ",
		`type: LoadBalancer, loadBalancerSourceRanges: [192.168.1.0/24, "fd00:10:244:1::/64"], `)
	if spec != "" {
		spec += "externalTrafficPolicy: " + oneOf("Cluster", "Local") + ", "
	}
	v := s.newService(spec + "internalTrafficPolicy: " + oneOf("Cluster", "Cluster", "Local"))
	if !strings.Contains(spec, "externalIPs") && !strings.Contains(spec, "LoadBalancer") {
		v.external = nil
	}
	hinted := random.IntN(3) == 0
	all := slices.Concat(s.pods[0][:], s.pods[1][:], s.pods[2][:])
	var members [2][]member
	for _, i := range random.Perm(len(all))[:min(random.IntN(7), 3)] {
		fields := oneOf("conditions: {}", "conditions: {ready: true}", "conditions: {ready: true}", draining, notReady)
		if hinted {
			fields += fmt.Sprintf(", hints: {forZones: [{name: %s}], forNodes: [%s]}", oneOf("zone0", "zone1"),
				oneOf("{name: "+all[i].node+"}", "{name: "+all[i].node+"}", ""))
		}
		slice := random.IntN(2)
		members[slice] = append(members[slice], member{all[i], fields})
	}
	s.setSlice(v, "one", targetPort, members[0]...)
	s.setSlice(v, "two", otherPort, members[1]...)
	return v
}

// trip is a probe whose first node is the one under test.
type trip struct {
	from      *lab.Host
	transport lab.Transport
	to        netip.AddrPort
	// fromPod is nil unless the client is one.
	fromPod *backend
}

// withPodsAddress turns kube-proxy's answers into Podway's: a pod keeps its address on its way to any other pod.
func (t trip) withPodsAddress(answers map[answer]bool) map[answer]bool {
	if t.fromPod == nil {
		return answers
	}
	changed := map[answer]bool{}
	for a := range answers {
		if who := strings.TrimSuffix(a.who, "+"); a.seen.IsValid() && who != t.from.Name && who != farmName {
			a.seen = t.fromPod.addrs[a.seen.BitLen()/128]
		}
		changed[a] = true
	}
	return changed
}

func (s *scene) trips(node int, services []*service) (trips []trip) {
	n := s.Nodes[node]
	for i, v := range services {
		targets := slices.Concat(v.inside(), v.outside(), v.more)
		if v.nodePort != 0 {
			targets = append(targets, at(n.Addrs, v.nodePort)...)
		}
		for j, to := range targets {
			for k, from := range []*lab.Host{s.pods[node][0].Host, n.Host, s.visitors[node].Host} {
				t := trip{from: from, transport: transports[(i+j/2+k)%2], to: to}
				if k == 0 {
					t.fromPod = &s.pods[node][0]
				}
				trips = append(trips, t)
			}
		}
	}
	return trips
}

// answers surveys all trips at once. Only kube-proxy's nftables mode is held to how a connection fails.
func answers(trips []trip, mode string) []map[answer]bool {
	all := make([]map[answer]bool, len(trips))
	var running sync.WaitGroup
	for i, t := range trips {
		running.Go(func() {
			all[i] = survey(t.from, t.transport, t.to, 3*silence)
			if all[i][answer{who: notSent}] { // which of the two errors the node itself gets depends on the hook
				all[i] = map[answer]bool{{who: refused}: true}
			}
			if mode != "nftables" {
				maps.DeleteFunc(all[i], func(a answer, _ bool) bool { return !a.seen.IsValid() })
			}
		})
	}
	running.Wait()
	return all
}

// eachNode runs a test for the three nodes at once.
func (s *scene) eachNode(test func(s *scene, node int)) {
	var running sync.WaitGroup
	for node, mode := range modes {
		running.Go(func() {
			s.Run(mode, func(t *testing.T) { test(&scene{s.world, t, s.api.For(t)}, node) })
		})
	}
	running.Wait()
}

// traffic keeps connections open and makes new ones. Its end checks that none failed.
func (s *scene) traffic(node int, v *service, who string) (end func()) {
	pod, visitor := s.pods[node][0].Host, s.visitors[node].Host
	external := append(v.outside(), at(s.Nodes[node].Addrs, v.nodePort)...)
	s.expect(pod, v.inside(), who)
	s.expect(visitor, external, who)
	conns := []net.Conn{s.open(pod, lab.TCP, v.inside()[0]), s.open(visitor, lab.TCP, external[3])}
	stops := []func(){s.load(pod, v.inside()), s.load(visitor, external)}
	return func() {
		for _, stop := range stops {
			stop()
		}
		for _, conn := range conns {
			if a := exchange(conn, lab.Patience); a.who != who {
				s.Errorf("the open connection to %s gets %s", conn.RemoteAddr(), a.who)
			}
		}
	}
}

func switchFromKubeProxyChangesNoAnswer(s *scene) {
	random := rand.New(rand.NewPCG(*seed, 0))
	var services []*service
	for range *randomCount {
		services = append(services, s.randomService(random))
	}
	services = append(services, s.lopsidedServices()...)
	steady, checked := s.newService("type: LoadBalancer", s.pods[2][1]), s.newService(localBalancer)
	zoned := s.newService("")
	s.setSlice(zoned, "main", targetPort,
		member{s.pods[0][1], "hints: {forZones: [{name: zone0}]}"},
		member{s.pods[2][1], "hints: {forZones: [{name: zone1}]}"})
	s.eachNode(func(s *scene, node int) {
		n, doomed := s.Nodes[node], s.newService("type: LoadBalancer", s.pods[1][1])
		// kube-proxy 1.34 can miss the zone that its Node has when it starts, but follows a change.
		setZone(s.api, n, "unknown")
		kubeProxy := startKubeProxy(s, s.api, n, modes[node])
		s.expect(s.visitors[node].Host, doomed.outside(), "b2")
		setZone(s.api, n, zones[node])
		s.expect(s.pods[node][0].Host, zoned.inside(), []string{"b1", "b1", "b3"}[node])
		trips := s.trips(node, services)
		want := answers(trips, modes[node])

		end := s.traffic(node, steady, "b3")
		s.restart(n, proxyFlag)
		s.api.WaitEvent(n.Name, "kube-proxy runs beside", "delete daemonset kube-proxy", "127.0.0.1")
		if problems := testkit.Status(s, n).Problems; len(problems) != 1 {
			s.Errorf("while kube-proxy holds the health ports, the problems are %v", problems)
		}
		_ = kubeProxy.Stop(syscall.SIGKILL)
		s.api.Delete(servicesPath + doomed.name)
		s.expect(s.visitors[node].Host, at(n.Addrs, doomed.nodePort), refused)
		testkit.WaitWell(s, n)
		s.expectHTTP(n.Addrs[0], 10256, "/healthz", http.StatusOK)
		s.expectHTTP(n.Addrs[0], checked.health, "/", http.StatusServiceUnavailable, checked.name)
		end()

		served := 0
		for i, got := range answers(trips, modes[node]) {
			t := trips[i]
			if t.transport == lab.UDP { // a source port that is used again continues a flow that kube-proxy masqueraded
				got = t.withPodsAddress(got)
			}
			if !maps.Equal(got, t.withPodsAddress(want[i])) {
				s.Errorf("seed %d, from %s to %s/%s: Podway gives %v, and kube-proxy %v", *seed, t.from.Name, t.to,
					t.transport, got, want[i])
			}
			if slices.ContainsFunc(slices.Collect(maps.Keys(got)), func(a answer) bool { return a.seen.IsValid() }) {
				served++
			}
		}
		s.Logf("%d of %d probes reach a backend", served, len(trips))
		if served == 0 {
			s.Error("the comparison proves nothing")
		}
	})
}

func switchBackBreaksNothing(s *scene) {
	steady := s.newService("type: LoadBalancer", s.pods[2][1])
	s.eachNode(func(s *scene, node int) {
		n, end := s.Nodes[node], s.traffic(node, steady, "b3")
		startKubeProxy(s, s.api, n, modes[node])
		s.expectKubeProxyPort(n)
		s.restart(n)
		lab.Eventually(s, "the table is gone", func() error {
			if hasTable(n) {
				return fmt.Errorf("%s has it", n.Name)
			}
			return nil
		})
		s.expect(s.pods[node][0].Host, steady.inside(), "b3")
		end()
	})
}

// expectKubeProxyPort returns as soon as kube-proxy runs, which is before it has rules.
func (s *scene) expectKubeProxyPort(n *lab.Node) {
	lab.Eventually(s, "kube-proxy listens", func() error {
		if status, body := get(n.HTTP(), "http://127.0.0.1:10249/proxyMode"); status != http.StatusOK {
			return fmt.Errorf("it answers %d %s", status, body)
		}
		return nil
	})
}
