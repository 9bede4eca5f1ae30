package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/policymodel"
	"github.com/podway/podway/test/testkit"
)

// podwayProxy stands beside the modes of kube-proxy.
const podwayProxy = "podway"

func TestPolicyJudgesTheRealTwoEnds(t *testing.T) {
	t.Parallel()
	testEveryWayIn(t, 3, "iptables", "nftables", podwayProxy)
}

// testEveryWayIn runs the proxies one after the other, each with some random worlds.
func testEveryWayIn(t *testing.T, worlds int, proxies ...string) {
	site := lab.NewThreeNodes(t, lab.DualStack)
	c := testkit.NewCluster(t, site)
	s := newScene(t, c)
	installDefinition(s)
	c.Start()
	w := newWays(s)
	for _, proxy := range proxies {
		t.Run(proxy, func(t *testing.T) {
			s := newScene(t, c)
			defer s.startProxy(proxy)()
			w.podsKeepTheirAddress(s)
			for range worlds {
				w.packetsFollowTheModel(s, w.nextSeed())
			}
			w.noDetourGetsRoundADeny(s)
		})
	}
}

func (s *scene) startProxy(mode string) (stop func()) {
	var started []*lab.Process
	for _, n := range s.Nodes {
		if mode == podwayProxy {
			restart(s.Cluster, n, syscall.SIGTERM, "--service-proxy", "--kubeconfig",
				s.API.Kubeconfig(testkit.AdminToken))
		} else {
			command := s.API.KubeProxy(n, mode)
			command.Args = append(command.Args, "--nodeport-addresses=0.0.0.0/0,::/0")
			started = append(started, n.Start(command))
		}
	}
	return func() {
		for i, process := range started {
			_ = process.Stop(syscall.SIGKILL)
			cleanup := s.API.KubeProxy(s.Nodes[i], mode)
			_, _ = s.Nodes[i].Try(cleanup.Path, append(cleanup.Args[1:], "--cleanup")...)
		}
	}
}

// A policy is in force, and lets everything pass.
func (w *ways) podsKeepTheirAddress(s *scene) {
	world := w.world(0)
	world.Policies, world.ClusterPolicies = nil, nil
	s.install(world)
	defer s.uninstall(world)
	s.API.Create(policiesOf("red"), "{metadata: {name: open}, spec: {podSelector: {}, egress: [{}], ingress: [{}]}}")
	defer s.API.Delete(policiesOf("red") + "/open")
	for _, client := range w.pods {
		for i, backend := range w.pods {
			for _, to := range w.waysTo(i, echoPort) {
				want := client.Addrs[familyOf(to.Addr())]
				for _, transport := range []lab.Transport{lab.TCP, lab.UDP} {
					lab.Eventually(s, fmt.Sprint(client.Name, " reaches ", backend.Name, " at ", to), func() error {
						seen, err := client.Reach(transport, to, time.Second)
						if err == nil && seen != want && client != backend {
							err = fmt.Errorf("the backend saw %s, not %s", seen, want)
						}
						return err
					})
				}
			}
		}
	}
}

func (w *ways) packetsFollowTheModel(s *scene, seed uint64) {
	world := w.world(seed)
	s.install(world)
	defer s.uninstall(world)
	var allowed, denied []probe
	for i, client := range w.pods {
		for backend := range w.backends {
			for _, port := range judgedPorts {
				for _, to := range w.waysTo(backend, port) {
					flow := world.Backend(policymodel.Flow{
						Src: client.Addrs[familyOf(to.Addr())], Dst: to.Addr(),
						Protocol: port.protocol, Port: int32(to.Port()),
					})
					p := probe{w.taps[i], to.Addr(), port.protocol, to.Port()}
					if flow.Src == flow.Dst || world.Allows(flow) {
						allowed = append(allowed, p)
					} else {
						denied = append(denied, p)
					}
				}
			}
		}
	}
	converge(s, fmt.Sprintf("packets follow the world of seed %d", seed), allowed, denied)
	s.Logf("seed %d: %d packets arrived and %d were dropped, as they should", seed, len(allowed), len(denied))
}

// A tenant's own Services lead from node to node, and another node's address is one that no Node reports.
func (w *ways) noDetourGetsRoundADeny(s *scene) {
	const vault, far = 2, 3
	outside, port := len(w.pods), judgedPorts[1]
	tenant, friend := s.run(s.Nodes[0], "tenant"), s.run(s.Nodes[0], "friend")
	world := w.world(0)
	world.Policies, world.ClusterPolicies = nil, nil
	s.install(world)
	defer s.uninstall(world)

	detours := func(backend int) (to []netip.AddrPort) {
		onceMore := s.detour(w, s.Nodes[1].Addrs, nodePortOf(backend, port))
		for _, addr := range floatingAddrs {
			to = append(to, netip.AddrPortFrom(addr, nodePortOf(backend, port)))
		}
		return append(to, onceMore...)
	}
	toVault, toOutside := detours(vault), detours(outside)
	nodePort := s.detour(w, s.Nodes[2].Addrs, nodePortOf(far, port))
	twice := s.detour(w, s.Nodes[1].Addrs, nodePort[0].Port())
	probes := func(pod *lab.Pod, to ...netip.AddrPort) (probes []probe) {
		tp := newTap(s, pod.Host)
		for _, one := range to {
			probes = append(probes, probe{tp, one.Addr(), port.protocol, one.Port()})
		}
		return probes
	}
	all := probes(tenant, slices.Concat(toVault, toOutside, twice)...)
	converge(s, "with no policy every detour leads there", all, nil)

	s.API.Apply(fmt.Sprintf(`{apiVersion: policy.networking.k8s.io/v1alpha2, kind: ClusterNetworkPolicy,
		metadata: {name: vault}, spec: {tier: Admin, priority: 1, subject: {namespaces: {matchLabels: {%s: ""}}},
		ingress: [{action: Deny, from: [{pods: {podSelector: {matchLabels: {app: tenant}}}}],
		protocols: [{udp: {destinationPort: {number: %d}}}]}]}}`, policymodel.WorldLabel, port.number))
	defer s.API.Delete(clusterPolicies + "/vault")
	s.API.Apply(fmt.Sprintf(`{apiVersion: policy.networking.k8s.io/v1alpha2, kind: ClusterNetworkPolicy,
		metadata: {name: outside}, spec: {tier: Admin, priority: 2,
		subject: {pods: {podSelector: {matchLabels: {app: tenant}}}},
		egress: [{action: Deny, to: [{networks: [%s/32, "%s/128"]}]}]}}`, s.OutsideAddrs[0], s.OutsideAddrs[1]))
	defer s.API.Delete(clusterPolicies + "/outside")
	stillAllowed := slices.Concat(
		probes(friend, slices.Concat(toVault[len(floatingAddrs):], toOutside[len(floatingAddrs):])...),
		probes(&lab.Pod{Host: s.Router}, w.nodePortsOf(vault, port)...),
		probes(&lab.Pod{Host: s.Nodes[2].Host}, netip.AddrPortFrom(s.Nodes[0].Addrs[0], nodePortOf(vault, port))))
	converge(s, "the Deny holds on every detour, for the tenant alone", stillAllowed, all)
}

// detour makes a Service whose endpoint is a port of a node, and returns its NodePort on the first node.
func (s *scene) detour(w *ways, node []netip.Addr, port uint16) (to []netip.AddrPort) {
	w.detours++
	name, nodePort := fmt.Sprint("detour-", w.detours), uint16(31000+w.detours)
	s.API.Create("/api/v1/namespaces/default/services", fmt.Sprintf(`{metadata: {name: %s}, spec: {type: NodePort,
		ipFamilyPolicy: RequireDualStack, ports: [{name: one, protocol: UDP, port: 1, nodePort: %d}]}}`,
		name, nodePort))
	s.endpoints(name, node, "", []wayPort{{corev1.ProtocolUDP, int32(port), "one", 0}})
	for _, addr := range s.Nodes[0].Addrs {
		to = append(to, netip.AddrPortFrom(addr, nodePort))
	}
	return to
}
