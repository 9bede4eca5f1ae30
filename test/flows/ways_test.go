package flows

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// podwayProxy stands beside the modes of kube-proxy.
const podwayProxy = "podway"

func TestEveryWayToAPodCountsOnce(t *testing.T) {
	t.Parallel()
	testEveryWay(t, "iptables", "nftables", podwayProxy)
}

// The second node has two more addresses. Its Node reports the first as an ExternalIP.
var (
	externalIP = netip.MustParseAddr("192.168.1.112")
	floatingIP = netip.MustParseAddr("192.168.1.212")
)

// way is a client, what it dials, and how the cluster's answer is to name that.
type way struct {
	client  *lab.Host
	dialled netip.AddrPort
	// line is "FROM TO SERVICE".
	line string
	// isHostPort says that it is open only for TCP.
	isHostPort bool
}

// testEveryWay has no policy, so kube-proxy masquerades, and translates on the node that was dialled.
func testEveryWay(t *testing.T, proxies ...string) {
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.DualStack))
	allowProxy(c)
	second := c.Nodes[1]
	second.AddAddr("eth0", netip.PrefixFrom(externalIP, 32))
	second.AddAddr("eth0", netip.PrefixFrom(floatingIP, 32))
	c.API.Patch("/api/v1/nodes/node2/status", fmt.Sprintf(`{"status": {"addresses": [
		{"type": "InternalIP", "address": %q}, {"type": "InternalIP", "address": %q},
		{"type": "ExternalIP", "address": %q}]}}`, second.Addrs[0], second.Addrs[1], externalIP))
	c.Start("--flows")
	shared := newScene(t, c).in(t, "ways")
	web := shared.pod("web", 1)
	var ways []way
	for node := 1; node <= len(c.Nodes); node++ {
		ways = append(ways, shared.waysToBackendOn(node, web)...)
	}
	shared.stopDaemons()

	for _, proxy := range proxies {
		t.Run(proxy, func(t *testing.T) {
			s := shared.scene
			s.t = t
			s.startWith(proxy)
			s.eachWayCountsOnce(ways, proxy)
		})
	}
}

// stopDaemons has them write all that they have counted.
func (s scene) stopDaemons() {
	for _, n := range s.Nodes {
		n.Daemon.Signal(syscall.SIGTERM)
	}
	for _, n := range s.Nodes {
		_ = n.Daemon.Stop(syscall.Signal(0)) // only waits
	}
}

// startWith starts the daemons with an empty history, and a proxy that ends with the test.
func (s scene) startWith(proxy string) {
	for _, n := range s.Nodes {
		lab.Must(s.t, "deleting the history", os.RemoveAll(filepath.Join(n.DataDir, "flows")))
		if proxy == podwayProxy {
			continue
		}
		command := s.API.KubeProxy(n, proxy)
		command.Args = append(command.Args, "--nodeport-addresses=0.0.0.0/0,::/0")
		process := n.Start(command)
		s.t.Cleanup(func() {
			_ = process.Stop(syscall.SIGKILL)
			_, _ = n.Try(command.Path, append(command.Args[1:], "--cleanup")...)
		})
	}
	s.Start("--flows", fmt.Sprint("--service-proxy=", proxy == podwayProxy))
}

// waysToBackendOn starts a pod with a hostPort and a LoadBalancer Service.
func (s tenant) waysToBackendOn(node int, web *lab.Pod) (ways []way) {
	name, hostPort, nodePort := fmt.Sprint("db", node), uint16(8000+node), uint16(30000+node)
	backend, service := s.pod(name, node, hostPort), s.namespace+"/"+name
	var addrs []netip.Addr // the ClusterIPs, an externalIP and a LoadBalancer address
	for _, start := range []string{"10.96.0.6", "fd00:10:96::6", "198.51.100.", "198.51.100.1"} {
		addrs = append(addrs, netip.MustParseAddr(fmt.Sprint(start, node)))
	}
	s.API.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: %s}, spec: {
  type: LoadBalancer, ipFamilyPolicy: RequireDualStack, clusterIP: %s, clusterIPs: [%[3]s, "%s"], externalIPs: [%s],
  ports: [{name: a, port: 80, nodePort: %d}, {name: b, port: 80, nodePort: %[6]d, protocol: UDP}]}}`,
		name, s.namespace, addrs[0], addrs[1], addrs[2], nodePort))
	s.API.Patch("/api/v1/namespaces/"+s.namespace+"/services/"+name+"/status",
		fmt.Sprintf(`{"status": {"loadBalancer": {"ingress": [{"ip": %q}]}}}`, addrs[3]))
	for family, addressType := range []string{"IPv4", "IPv6"} {
		s.API.Apply(fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: %s,
  metadata: {name: %s-%d, namespace: %s, labels: {kubernetes.io/service-name: %[2]s}},
  endpoints: [{addresses: ["%[5]s"], nodeName: %s}],
  ports: [{name: a, port: %d}, {name: b, port: %[7]d, protocol: UDP}]}`,
			addressType, name, family, s.namespace, backend.Addrs[family], backend.Node.Name, lab.EchoPort))
	}

	add := func(client *lab.Host, addr netip.Addr, port uint16, line ...string) {
		ways = append(ways, way{client, netip.AddrPortFrom(addr, port), strings.Join(line, " "), port == hostPort})
	}
	for from, client := range map[string]*lab.Host{"web": web.Host, "node1": s.Nodes[0].Host} {
		for _, addr := range addrs {
			add(client, addr, 80, from, name, service)
		}
		for _, n := range s.Nodes {
			for _, addr := range n.Addrs {
				add(client, addr, nodePort, from, name, service)
			}
		}
		for _, addr := range backend.Node.Addrs {
			add(client, addr, hostPort, from, name, "")
		}
		// At these addresses the second node sees the first as the client, and the first does not see the backend.
		add(client, externalIP, nodePort, from, "node2", service)
		add(client, floatingIP, nodePort, from, floatingIP.String(), "")
		if node == 2 {
			add(client, externalIP, hostPort, from, name, "")
			add(client, floatingIP, hostPort, from, floatingIP.String(), "")
		}
	}
	for _, n := range s.Nodes {
		add(s.Outside, n.Addrs[0], nodePort, s.OutsideAddrs[0].String(), name, service)
	}
	return ways
}

func (s scene) eachWayCountsOnce(ways []way, proxy string) {
	for _, w := range ways {
		lab.Eventually(s.t, fmt.Sprint(w.client.Name, " reaches ", w.dialled), func() (err error) {
			if !w.isHostPort {
				_, err = w.client.Reach(lab.UDP, w.dialled, lab.Patience/200)
			}
			return err
		})
	}
	const kibPerExchange, exchanges = 32, 4 // enough for the fast path to take over
	want := map[string]int{}
	for _, w := range ways {
		session, err := w.client.Dial(lab.TCP, w.dialled, lab.Patience)
		for i := 1; i < exchanges && err == nil; i++ {
			err = session.Exchange(lab.Patience)
		}
		lab.Must(s.t, "calling "+w.dialled.String(), err)
		lab.Must(s.t, "closing", session.Finish(lab.Patience))
		line := w.line
		if proxy == podwayProxy && strings.HasPrefix(line, "web node2 ") { // it translates on the pod's node
			service := strings.Fields(line)[2]
			line = "web " + filepath.Base(service) + " " + service
		}
		want[line]++
	}
	time.Sleep(100 * time.Millisecond) // for the last ACK
	s.stopDaemons()

	o := s.ctl(nil, "flows", "-o", "json")
	flows, err := parse(o.out)
	lab.Must(s.t, "reading the flows", err)
	got := map[string][]flow{}
	for _, f := range flows {
		name := func(e end) string { return cmp.Or(e.Workload, e.Node, e.Address.String()) }
		if line := name(f.From) + " " + name(f.To) + " " + f.Service; f.Protocol == "TCP" {
			got[line] = append(got[line], f)
			want[line] += 0
		}
		if f.From.Address == s.OutsideAddrs[0] && f.Via.IsValid() != (f.Node != f.To.Node) {
			s.t.Errorf("want via only where the client was passed on, got %+v", f)
		}
	}
	for _, line := range slices.Sorted(maps.Keys(want)) {
		total, counted := sum(got[line])
		least := want[line] * exchanges * (kibPerExchange - 1) << 10
		hasBytes := func(bytes int) bool { return bytes >= least && bytes <= least*3/2 }
		if !maps.Equal(counted, verdicts{"allowed": want[line]}) || !hasBytes(total.BytesSent) ||
			!hasBytes(total.BytesReceived) {
			s.t.Errorf("%s: got %v with %d and %d bytes, want %d with about %d",
				line, counted, total.BytesSent, total.BytesReceived, want[line], least)
		}
	}

}
