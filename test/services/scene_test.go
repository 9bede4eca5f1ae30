package services

import (
	"fmt"
	"maps"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

const (
	servicesPath = "/api/v1/namespaces/default/services/"
	proxyFlag    = "--service-proxy"
	// silence is how long a test listens before it takes a connection for dropped.
	silence = time.Second
)

// world is three dual-stack nodes, of which the third is behind the tunnel.
type world struct {
	*testkit.Cluster
	// Each node has two pods, and a visitor: a host on its LAN that sends it the packets for all Services.
	pods     [][2]backend
	visitors []backend
	counter  atomic.Int32
}

// zones has each node's zone.
var zones = []string{"zone0", "zone0", "zone1"}

func setZone(api *testkit.APIServer, n *lab.Node, zone string) {
	api.Patch("/api/v1/nodes/"+n.Name,
		fmt.Sprintf(`{"metadata": {"labels": {"topology.kubernetes.io/zone": %q}}}`, zone))
}

func newWorld(t *testing.T) *world {
	w := &world{Cluster: testkit.NewCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start()}
	for i, n := range w.Nodes {
		n.Sysctl("ipv4/icmp_ratelimit", "0")
		n.Sysctl("ipv6/icmp/ratelimit", "0")
		setZone(w.API, n, zones[i])
		var pods [2]backend
		for j := range pods {
			pod := n.AddPod(fmt.Sprintf("%c%d", 'a'+j, i+1))
			pods[j] = newBackend(t, pod.Host, pod.Addrs, n.Name)
		}
		w.pods = append(w.pods, pods)

		visitor, subnet := lab.NewHost(t, fmt.Sprint("visitor", i+1)), 1+i/2
		addrs := lab.Prefixes(fmt.Sprintf("192.168.%d.%d/24", subnet, 101+i),
			fmt.Sprintf("fd00:%d::%d/64", subnet, 101+i))
		[]*lab.LAN{w.Near, w.Far}[i/2].Plug(visitor, "eth0", addrs...)
		visitor.Sysctl("ipv4/conf/all/accept_redirects", "0")
		visitor.Sysctl("ipv4/conf/eth0/accept_redirects", "0")
		visitor.Sysctl("ipv6/conf/eth0/accept_redirects", "0")
		for j, to := range lab.Prefixes("198.51.100.0/24", "2001:db8:5::/64", "10.96.0.0/12", "fd00:10:96::/108") {
			visitor.Route(to, n.Addrs[j%2])
		}
		visitor.Gateways(addrs[0].Masked().Addr().Next(), addrs[1].Masked().Addr().Next())
		w.visitors = append(w.visitors, newBackend(t, visitor, []netip.Addr{addrs[0].Addr(), addrs[1].Addr()}, ""))
	}
	w.addFarm(t)
	return w
}

// grantRights applies the chart with the proxy on.
func grantRights(t testing.TB, api *testkit.APIServer) {
	manifest, err := exec.Command(filepath.Join(testkit.Root(), "scripts", "manifest"),
		"--set=serviceProxy.enabled=true").Output()
	lab.Must(t, "rendering the chart", err)
	api.Apply(string(manifest))
}

// scene is one test's view of the world.
type scene struct {
	*world
	*testing.T
	api *testkit.APIServer
}

func (s *scene) restart(n *lab.Node, flags ...string) {
	_ = n.Daemon.Stop(syscall.SIGTERM)
	s.StartDaemon(n, flags...)
	n.WaitReady()
}

func hasTable(n *lab.Node) bool {
	_, err := n.Try("nft", "--terse", "list table inet "+owned.ServicesTable)
	return err == nil
}

// service is dual-stack, and has TCP and UDP on port 80.
type service struct {
	name             string
	clusterIPs       []netip.Addr
	external         []netip.Addr
	nodePort, health uint16
	// more are further frontends.
	more []netip.AddrPort
}

func list[T any](items []T) string {
	var quoted []string
	for _, item := range items {
		quoted = append(quoted, fmt.Sprintf("%q", fmt.Sprint(item)))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// newService gives it two external addresses, which "$EXTERNAL" in the spec stands for, and a LoadBalancer has.
func (s *scene) newService(spec string, backends ...backend) *service {
	s.Helper()
	n := s.counter.Add(1)
	v := &service{name: fmt.Sprintf("s%03d", n), external: []netip.Addr{
		netip.MustParseAddr(fmt.Sprint("198.51.100.", n)), netip.MustParseAddr(fmt.Sprint("2001:db8:5::", n)),
	}}
	nodePort := ""
	if strings.Contains(spec, "type: ") {
		v.nodePort = uint16(30000 + n)
		nodePort = fmt.Sprint(", nodePort: ", v.nodePort)
	}
	if testkit.ContainsAll(spec, "type: LoadBalancer", "externalTrafficPolicy: Local") {
		v.health = v.nodePort + 1000
		spec += fmt.Sprint(", healthCheckNodePort: ", v.health)
	}
	s.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: default},
  spec: {ipFamilyPolicy: RequireDualStack, ports: [{name: tcp, port: 80%s}, {name: udp, protocol: UDP, port: 80%[2]s}],
  %s}}`, v.name, nodePort, strings.ReplaceAll(spec, "$EXTERNAL", list(v.external))))
	for _, text := range testkit.Get[corev1.Service](s.api, servicesPath+v.name).Spec.ClusterIPs {
		v.clusterIPs = append(v.clusterIPs, netip.MustParseAddr(text))
	}
	if strings.Contains(spec, "type: LoadBalancer") {
		s.setIngress(v, "VIP")
	}
	if len(backends) > 0 {
		s.setBackends(v, backends...)
	}
	return v
}

func (s *scene) setIngress(v *service, mode string) {
	s.api.Patch(servicesPath+v.name+"/status", fmt.Sprintf(`{"status": {"loadBalancer": {"ingress": [
  {"ip": "%s", "ipMode": %q}, {"ip": "%s", "ipMode": %[2]q}]}}}`, v.external[0], mode, v.external[1]))
}

// member is a backend in a slice, with more fields of its endpoint.
type member struct {
	backend
	fields string
}

const (
	draining = "conditions: {ready: false, serving: true, terminating: true}"
	notReady = "conditions: {ready: false, serving: false}"
)

// setBackends leaves the endpoints' conditions unset.
func (s *scene) setBackends(v *service, backends ...backend) {
	s.Helper()
	var members []member
	for _, b := range backends {
		members = append(members, member{backend: b})
	}
	s.setSlice(v, "main", targetPort, members...)
}

func (s *scene) setSlice(v *service, name string, port int, members ...member) {
	s.Helper()
	for family, addressType := range []string{"IPv4", "IPv6"} {
		var endpoints []string
		for _, m := range members {
			node := ""
			if m.node != "" {
				node = "nodeName: " + m.node + ", "
			}
			endpoints = append(endpoints, fmt.Sprintf(`{addresses: ["%s"], %s%s}`, m.addrs[family], node, m.fields))
		}
		s.api.Apply(fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {name: %s-%s-%d, namespace: default, labels: {kubernetes.io/service-name: %[1]s}},
  addressType: %[4]s, endpoints: [%s], ports: [{name: udp, protocol: UDP, port: %d}, {name: tcp, port: %[6]d}]}`,
			v.name, name, family, addressType, strings.Join(endpoints, ", "), port))
	}
}

func at(addrs []netip.Addr, port uint16) (all []netip.AddrPort) {
	for _, addr := range addrs {
		all = append(all, netip.AddrPortFrom(addr, port))
	}
	return all
}

func (v *service) inside() []netip.AddrPort  { return at(v.clusterIPs, 80) }
func (v *service) outside() []netip.AddrPort { return at(v.external, 80) }

// expect waits until TCP and UDP to each address get exactly these answers.
func (s *scene) expect(from *lab.Host, targets []netip.AddrPort, want ...string) {
	s.Helper()
	slices.Sort(want)
	for _, to := range targets {
		for _, transport := range transports {
			lab.Eventually(s, fmt.Sprintf("%s gets %q from %s/%s", from.Name, want, to, transport), func() error {
				names := map[string]bool{}
				for a := range survey(from, transport, to, silence) {
					names[a.who] = true
				}
				if names[notSent] && (want[0] == refused || want[0] == dropped) {
					return nil
				}
				if got := slices.Sorted(maps.Keys(names)); !slices.Equal(got, want) {
					return fmt.Errorf("it gets %q", got)
				}
				return nil
			})
		}
	}
}

// expectSource checks whether the backend sees the client's own address.
func (s *scene) expectSource(from backend, targets []netip.AddrPort, who string, kept bool) {
	s.Helper()
	for _, to := range targets {
		s.firstBackend(from.Host, to)
		if a := probe(from.Host, lab.TCP, to, lab.Patience); a.who != who ||
			slices.Contains(from.addrs, a.seen) != kept {
			s.Errorf("from %s to %s: %s saw %s; want the source kept: %t", from.Name, to, a.who, a.seen, kept)
		}
	}
}
