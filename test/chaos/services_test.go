package chaos

import (
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const (
	balancerRanges = "--load-balancer-cidr=192.168.1.200-209,fd00:1::200/124,198.51.100.8/29,2001:db8:9::8/125"
	hugeAddr       = "198.51.100.9"
	hugeSlices     = 3
)

// The addresses of the Services. The first two are on the LAN, and the last is reached only by BGP.
var (
	webAddrs    = []string{"192.168.1.200", "fd00:1::200"}
	localAddrs  = []string{"192.168.1.201", "fd00:1::201"}
	routedAddrs = []string{"198.51.100.8", "2001:db8:9::8"}
)

// services is the Services of the run, and their two witnesses: a plain host on the LAN, and BIRD on the router.
type services struct {
	client *lab.Host
	bird   testkit.Bird
	// port is the Services' port now. It changes each time, so a node that has missed a change serves nothing.
	port uint16
	// changing says that an operation of this round changes the Services, and huge that one adds the huge one.
	changing, huge bool
}

func (w *world) startServices() {
	chart := exec.Command(filepath.Join(testkit.Root(), "scripts", "manifest"),
		"--set=loadBalancer.cidrs={10.9.0.0/24},serviceProxy.enabled=true")
	manifest, err := chart.Output()
	lab.Must(w.t, "rendering the chart", err)
	w.API.Apply(string(manifest))
	w.Router.Start(exec.Command(testkit.Bin("podwayd"), "controller", balancerRanges,
		"--kubeconfig", w.API.AccountKubeconfig("podway-controller")))
	w.Router.Run("nft", `table inet cut { set nodes { type ipv4_addr; }
		chain in { type filter hook input priority 0; ip saddr @nodes tcp dport 6443 drop; }; }`)
	neighbours := map[string]string{}
	for _, n := range w.nodes {
		neighbours[n.Name] = fmt.Sprintf("neighbor %s as 64512", n.Addrs[0])
	}
	w.bird = testkit.StartBird(w.t, w.Router, neighbours)
	w.client = lab.NewHost(w.t, "client")
	w.Near.Plug(w.client, "eth0", lab.Prefixes("192.168.1.50/24", "fd00:1::50/64")...)
}

func loadBalancer(name, addrs, policy string, port uint16) string {
	families := "SingleStack"
	if strings.Contains(addrs, ",") {
		families = "RequireDualStack"
	}
	return fmt.Sprintf(`{apiVersion: v1, kind: Service,
  metadata: {name: %s, namespace: default, annotations: {podway.github.io/addresses: %q}},
  spec: {type: LoadBalancer, ipFamilyPolicy: %s, externalTrafficPolicy: %s, allocateLoadBalancerNodePorts: false,
    ports: [{name: echo, port: %d}]}}`, name, addrs, families, policy, port)
}

func endpointSlice(service string, index int, family string, endpoints []string) string {
	return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {name: %s-%d, namespace: default, labels: {kubernetes.io/service-name: %[1]s}},
  addressType: %[3]s, endpoints: [%s], ports: [{name: echo, port: %d}]}`,
		service, index, family, strings.Join(endpoints, ", "), lab.EchoPort)
}

// nextServices returns the Services on a new port, with the newest pod of each of some nodes behind them. A node
// with no pod stands in with its own address. The Local Service is only on one node of the LAN, by turns.
func (w *world) nextServices(nodes []*node) string {
	w.port = 8000 + (w.port+1)%1000
	var onLAN []*node
	for _, n := range nodes {
		if n.router() == w.steady().router() {
			onLAN = append(onLAN, n)
		}
	}
	var documents []string
	add := func(name string, addrs []string, policy string, nodes ...*node) {
		for index, family := range []string{"IPv4", "IPv6"} {
			var endpoints []string
			for _, n := range nodes {
				endpoints = append(endpoints,
					fmt.Sprintf(`{addresses: ["%s"], nodeName: %s}`, n.backend()[index], n.Name))
			}
			documents = append(documents, endpointSlice(name, index, family, endpoints))
		}
		documents = append(documents, loadBalancer(name, strings.Join(addrs, ","), policy, w.port))
	}
	add("web", webAddrs, "Cluster", nodes...)
	add("local", localAddrs, "Local", onLAN[int(w.port)%len(onLAN)])
	add("routed", routedAddrs, "Cluster", nodes...)
	return strings.Join(documents, "\n---\n")
}

func (n *node) backend() []netip.Addr {
	addrs := n.Addrs
	for _, p := range n.pods {
		if p.running.Load() {
			addrs = p.Addrs
		}
	}
	return addrs
}

// checkServices changes the Services once more, and waits until all nodes and both witnesses have followed.
func (w *world) checkServices(when string) {
	w.API.Apply(w.nextServices(w.nodes))
	lab.Eventually(w.t, "the Services are served "+when, func() error { return w.servedBy(w.nodes) })
	if w.huge {
		lab.Eventually(w.t, "the huge Service is announced "+when, func() error {
			return w.routedBy(hugeAddr, w.nodes)
		})
		w.API.Delete("/api/v1/namespaces/default/services/huge")
		for slice := range hugeSlices {
			w.API.Delete(fmt.Sprint("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/huge-", slice))
		}
	}
	w.changing, w.huge = false, false
}

// servedBy checks that exactly these nodes announce the routed addresses, that each of them serves, and that every
// address on the LAN gets one answer and leads to an endpoint.
func (w *world) servedBy(nodes []*node) error {
	reach := func(from *lab.Host, addrs []string) error {
		for _, addr := range addrs {
			to := netip.AddrPortFrom(netip.MustParseAddr(addr), w.port)
			if _, err := from.Reach(lab.TCP, to, lab.Patience/60); err != nil {
				return err
			}
		}
		return nil
	}
	for _, addr := range routedAddrs {
		if err := w.routedBy(addr, nodes); err != nil {
			return err
		}
	}
	for _, n := range nodes {
		if err := reach(n.Host, webAddrs); err != nil {
			return err
		}
	}
	for _, addrs := range [][]string{webAddrs, localAddrs} {
		if answers, err := w.askLAN(addrs[0]); err != nil || len(answers) != 1 {
			return errors.Join(err, fmt.Errorf("the answers for %s are %v", addrs[0], answers))
		}
		if err := reach(w.client, addrs); err != nil {
			return err
		}
	}
	return reach(w.Outside, routedAddrs)
}

func (w *world) routedBy(addr string, nodes []*node) error {
	a := netip.MustParseAddr(addr)
	out := w.bird.Ask("show route " + netip.PrefixFrom(a, a.BitLen()).String())
	var names []string
	for _, n := range nodes {
		names = append(names, "["+n.Name)
	}
	if strings.Count(out, "[node") != len(nodes) || !testkit.ContainsAll(out, names...) {
		return fmt.Errorf("for %s BIRD has %s", addr, out)
	}
	return nil
}

// askLAN sends one ARP request from the client, and returns the MAC in each answer.
func (w *world) askLAN(addr string) (macs []string, err error) {
	a := netip.MustParseAddr(addr)
	answers, err := testkit.AskARP(w.client, a)
	return answers[a], err
}
