package flannel

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containernetworking/cni/libcni"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/internal/flannellab"
	"github.com/podway/podway/test/testkit"
)

const reference = "github.com/containernetworking/plugins/plugins/"

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("nft"), testkit.Tool("ip"), testkit.Tool("tc"),
		testkit.Tool("iptables-legacy"), testkit.Tool("helm"), testkit.Tool("ipset"), testkit.Tool("conntrack"),
		testkit.Build("./plugins/...", "./daemon/podwayd", "./daemon/podwayctl", reference+"main/bridge",
			reference+"ipam/host-local", reference+"meta/portmap", reference+"meta/bandwidth", reference+"meta/tuning"))
}

type scenario struct {
	name string
	run  func(*world)
}

// slowScenarios are added by the tag "bench".
var slowScenarios []scenario

// The scenarios take turns on one API server, since starting it costs more than most of them.
func TestFlannel(t *testing.T) {
	site := lab.NewSite(t, lab.DualStack)
	c := testkit.NewCluster(t, site)
	(&world{t: t, Cluster: c}).install("flannel")
	for _, scenario := range append([]scenario{
		{"VXLAN", thereAndBackOverVXLAN},
		{"HostGWWithLegacyIPTables", hostGWWithLegacyIPTables},
		{"KilledAtAnyStep", killedAtAnyStep},
		{"ADDUnderWay", addUnderWay},
		{"RebootAndJoin", rebootAndJoin},
		{"K3sPaths", k3sPaths},
		{"Uninstall", uninstallLeavesNothing},
		{"DryRun", dryRun},
		{"OtherBackEndIsRefused", otherBackEndIsRefused},
		{"OlderFlanneld", besideAnOlderFlanneld},
		{"StalePolicyChains", stalePolicyChains},
		{"Canal", thereAndBackFromCanal},
		{"Calico", thereAndBackFromCalico},
		{"CalicosUnroutedPods", calicosUnroutedPods},
		{"CanalsUnroutedPod", canalsUnroutedPod},
		{"CalicoObstacles", calicoObstacles},
		{"CanalsOwnPolicies", canalsOwnPolicies},
	}, slowScenarios...) {
		t.Run(scenario.name, func(t *testing.T) {
			config := flannellab.Config{
				Backend: "vxlan", Port: 8472, Networks: lab.Prefixes("10.244.0.0/16", "fd00:10:244::/56"),
			}
			traffic := flannellab.NewTraffic(t)
			scenario.run(&world{t: t, Cluster: c, network: "flannel", traffic: traffic, config: config})
		})
	}
}

// world is the nodes of one scenario.
type world struct {
	*testkit.Cluster
	t *testing.T
	// network is the one that is taken over.
	network string
	config  flannellab.Config
	// isolated names the pods that the stand-in for Felix cuts off.
	isolated []string
	nodes    []*node
	traffic  *flannellab.Traffic
}

type node struct {
	*lab.Node
	w        *world
	flanneld *flannellab.Flanneld
	// real is the flanneld that PODWAY_LAB_FLANNELD names, while it runs.
	real     *lab.Process
	running  bool
	pods     []*lab.Pod
	podCount int
	// felix is set under Calico and Canal. realFelix is the one of calicolab.Real, while it runs.
	felix     *calicolab.Felix
	realFelix *lab.Process
	felixRuns bool
}

// install applies the chart, for the rights that taking over from a network needs.
func (w *world) install(network string) {
	w.network = network
	w.API.Apply(w.Router.Run(testkit.Path("helm"), "template", "podway", filepath.Join(testkit.Root(), "conf/chart"),
		"--namespace=kube-system", "--kube-version=1.34.0", "--set=takeOver="+network))
}

// nodeCount numbers the nodes of all scenarios.
var nodeCount int

func (w *world) addNode(lan *lab.LAN) *node {
	nodeCount++
	subnet := 1
	if lan == w.Far {
		subnet = 2
	}
	families := len(w.config.Networks)
	addrs := lab.Prefixes(fmt.Sprintf("192.168.%d.%d/24", subnet, 10+nodeCount),
		fmt.Sprintf("fd00:%d::%d/64", subnet, 10+nodeCount))
	ranges := lab.Prefixes(fmt.Sprintf("10.244.%d.0/24", nodeCount), fmt.Sprintf("fd00:10:244:%d::/64", nodeCount))
	n := &node{Node: lab.NewNode(w.t, fmt.Sprint("node", nodeCount), lan, addrs[:families], ranges[:families]), w: w}
	for _, addr := range addrs[:families] {
		n.Gateways(addr.Masked().Addr().Next())
	}
	dir := filepath.Dir(n.ConfDir)
	n.flanneld = &flannellab.Flanneld{
		Config: w.config, Host: n.Host, Addrs: n.Addrs, Ranges: n.Ranges,
		StateDir: filepath.Join(dir, "cni"), RunDir: filepath.Join(dir, "run"),
	}
	w.API.AddNode(n.Name, n.Addrs, n.Ranges)
	w.t.Cleanup(func() { w.API.Delete(n.path()) })
	w.nodes = append(w.nodes, n)
	return n
}

// flannelNodes adds a node to each LAN, with flannel running.
func (w *world) flannelNodes(lans ...*lab.LAN) []*node {
	for _, lan := range lans {
		w.addNode(lan).startFlannel()
	}
	return slices.Clone(w.nodes)
}

func (n *node) path() string        { return "/api/v1/nodes/" + n.Name }
func (n *node) object() corev1.Node { return testkit.Get[corev1.Node](n.w.API, n.path()) }
func (n *node) conflist() string    { return filepath.Join(n.ConfDir, "10-"+n.w.network+".conflist") }
func (n *node) leaseDir() string    { return filepath.Join(n.flanneld.StateDir, "networks", "cbr0") }

func (w *world) write(path, content string) {
	_, err := atomicfile.Write(path, []byte(content), 0o755)
	lab.Must(w.t, "writing "+path, err)
}

func (n *node) startFlannel() {
	w, subnetFile := n.w, filepath.Join(n.flanneld.RunDir, "subnet.env")
	n.running = true
	if _, err := os.Stat(n.conflist()); err != nil && w.network == "flannel" {
		w.write(n.conflist(), n.flanneld.Conflist(`{"type": "bandwidth", "capabilities": {"bandwidth": true}}`))
	}
	if program := os.Getenv("PODWAY_LAB_FLANNELD"); program != "" {
		n.startReal(program, subnetFile)
		return
	}
	w.write(subnetFile, n.flanneld.SubnetEnv())
	w.API.Patch(n.path(), n.flanneld.Start(n.object()))
	w.route()
}

func (n *node) startReal(program, subnetFile string) {
	w, config := n.w, filepath.Join(n.flanneld.RunDir, "net-conf.json")
	w.write(config, fmt.Sprintf(`{"Network": %q, "EnableIPv6": %t, "IPv6Network": "fd00:10:244::/56",
		"Backend": {"Type": %q, "Port": %d}}`, w.config.Networks[0], len(n.Ranges) > 1, w.config.Backend,
		w.config.Port))
	w.API.Patch(n.path(), `{"metadata": {"annotations": {"as": "kubelet has some"}}}`)
	n.Forward()
	_ = os.Remove(subnetFile)
	cmd := exec.Command(program, "--kube-subnet-mgr", "--ip-masq", "--iface=eth0", "--subnet-file="+subnetFile,
		"--net-config-path="+config, "--kubeconfig-file="+w.API.Kubeconfig(testkit.AdminToken))
	cmd.Env = append(os.Environ(), "NODE_NAME="+n.Name, "PATH="+n.iptablesPath())
	n.real = n.Start(cmd)
	lab.Eventually(w.t, "flanneld runs", func() error {
		_, err := n.Try(w.config.IPTables(len(n.Ranges)-1), "-t", "nat", "-S", "FLANNEL-POSTRTG")
		if err == nil {
			_, err = os.Stat(subnetFile)
		}
		return err
	})
}

// iptablesPath is a PATH on which iptables has the scenario's back end.
func (n *node) iptablesPath() string {
	dir := filepath.Join(n.flanneld.RunDir, "bin")
	_ = os.MkdirAll(dir, 0o755)
	for i, name := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore"} {
			program, err := exec.LookPath(n.w.config.IPTables(i) + suffix)
			lab.Must(n.w.t, "finding iptables", err)
			_ = os.Symlink(program, filepath.Join(dir, name+suffix))
		}
	}
	return dir + ":/usr/sbin:/usr/bin"
}

// route has each running stand-in follow the Nodes, as flanneld does by itself.
func (w *world) route() {
	nodes := testkit.Get[corev1.NodeList](w.API, "/api/v1/nodes").Items
	for _, n := range w.nodes {
		if n.running && n.real == nil {
			n.flanneld.Route(nodes)
		}
		if n.felixRuns && n.realFelix == nil && w.network == "calico" {
			n.felix.Route(nodes, w.blocks(), w.pools())
		}
	}
}

func (n *node) stopFlannel() {
	if n.real != nil {
		_ = n.real.Stop(syscall.SIGTERM)
	} else if n.running {
		n.flanneld.Stop()
	}
	n.running, n.real = false, nil
}

// runtime calls flannel's plugins as a container runtime that has read their config.
func (n *node) runtime() func(func(context.Context, *libcni.CNIConfig, *libcni.NetworkConfigList) error) error {
	list, err := libcni.ConfListFromFile(n.conflist())
	lab.Must(n.w.t, "reading flannel's config", err)
	n.w.t.Setenv("PATH", n.iptablesPath())
	paths := []string{filepath.Join(n.flanneld.RunDir, "plugins"), filepath.Dir(testkit.Bin("bridge")), calicolab.Real}
	cni := libcni.NewCNIConfigWithCacheDir(paths, n.flanneld.StateDir, nil)
	return func(call func(context.Context, *libcni.CNIConfig, *libcni.NetworkConfigList) error) error {
		return n.Do(func() error { return call(context.Background(), cni, list) })
	}
}

func add(pod *lab.Pod) func(context.Context, *libcni.CNIConfig, *libcni.NetworkConfigList) error {
	return func(ctx context.Context, cni *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
		answer, err := cni.AddNetworkList(ctx, list, pod.Runtime)
		if err != nil {
			return err
		}
		result, err := types100.GetResult(answer)
		if err != nil {
			return err
		}
		for _, ip := range result.IPs {
			pod.Addrs = append(pod.Addrs, ips.Addr(ip.Address.IP))
		}
		return nil
	}
}

func (n *node) newPod(capabilities map[string]any) *lab.Pod {
	pod := n.NewPod(fmt.Sprintf("%s-pod%d", n.Name, n.podCount))
	n.podCount++
	pod.Runtime.CapabilityArgs = capabilities
	n.pods = append(n.pods, pod)
	return pod
}

func (n *node) flannelPod(capabilities map[string]any) *lab.Pod {
	pod := n.newPod(capabilities)
	lab.Must(n.w.t, "adding a pod to flannel", n.runtime()(add(pod)))
	return pod
}

func (n *node) podwayPod(capabilities map[string]any) *lab.Pod {
	pod := n.newPod(capabilities)
	lab.Must(n.w.t, "adding a pod to Podway", pod.Add())
	return pod
}

func (n *node) flannelDEL(pod *lab.Pod) {
	lab.Must(n.w.t, "deleting a pod from flannel", n.runtime()(
		func(ctx context.Context, cni *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
			return cni.DelNetworkList(ctx, list, pod.Runtime)
		}))
	n.forget(pod)
}

func (n *node) forget(pod *lab.Pod) {
	n.pods = slices.DeleteFunc(n.pods, func(other *lab.Pod) bool { return other == pod })
}

func (n *node) startDaemon() { n.w.StartDaemon(n.Node, "--take-over="+n.w.network) }

func (n *node) takeOver() {
	n.stopFelix()
	n.stopFlannel()
	n.startDaemon()
	n.WaitReady()
}

// giveBack leaves starting the network's daemon to the caller, and returns what podwayctl says.
func (n *node) giveBack() string {
	_ = n.Daemon.Stop(syscall.SIGTERM)
	return n.Run(testkit.Bin("podwayctl"), "uninstall", "--return-to="+n.w.network, "--kubeconfig",
		n.w.API.DaemonKubeconfig(n.Name),
		"--cni-conf-dir", n.ConfDir, "--cni-bin-dir", n.BinDir, "--data-dir", n.DataDir)
}

// state is the node's links, routes and rules as text.
func (n *node) state() string {
	return n.Sh(`ip -brief link; ip route show table all; ip rule; nft -s list ruleset 2>/dev/null | sed '/^#/d'
		iptables-legacy-save; ip6tables-legacy-save; ipset list -name`)
}

func (n *node) waitState(what string, ok func(state string) bool) {
	n.w.t.Helper()
	lab.Eventually(n.w.t, n.Name+" "+what, func() error {
		if state := n.state(); !ok(state) {
			return fmt.Errorf("it has\n%s", state)
		}
		return nil
	})
}

func lacks(words ...string) func(string) bool {
	return func(text string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
	}
}

func echo(a netip.Addr) netip.AddrPort { return netip.AddrPortFrom(a, lab.EchoPort) }

// podsReachEachOther waits until new connections pass without NAT, between all pods and from each node.
func (w *world) podsReachEachOther() {
	w.t.Helper()
	for _, target := range w.nodes {
		for _, pod := range target.pods {
			for _, addr := range pod.Addrs {
				w.allReach(addr)
			}
		}
	}
}

func (w *world) allReach(addr netip.Addr) {
	w.t.Helper()
	for _, n := range w.nodes {
		lab.Eventually(w.t, "a node reaches a pod", func() error { return n.ReachUntranslated(addr, 2*time.Second) })
		for _, from := range n.pods {
			lab.Eventually(w.t, "pods reach each other", func() error {
				return from.ReachUntranslated(addr, 2*time.Second)
			})
		}
	}
}

// nodePort leads a port of the node to a pod, as kube-proxy does for a Service whose policy is Cluster.
func (n *node) nodePort(port uint16, pod *lab.Pod) {
	for _, addr := range pod.Addrs {
		family := map[bool]string{true: "ip", false: "ip6"}[addr.Is4()]
		n.Run("nft", fmt.Sprintf(`table %s services {
			chain in {
				type nat hook prerouting priority -100
				fib daddr type local tcp dport %d mark set 0x4000 dnat to %s
			}
			chain out {
				type nat hook postrouting priority 100
				mark & 0x4000 != 0 mark set 0 masquerade fully-random
			}
		}`, family, port, echo(addr)))
	}
}

// openEveryKind opens connections of each kind that a node's first pod takes part in, in each family.
func (w *world) openEveryKind(n *node) {
	pod := n.pods[0]
	for i, addr := range pod.Addrs {
		w.traffic.Open(pod.Host, echo(w.OutsideAddrs[i]))
		w.traffic.Open(pod.Host, echo(n.pods[len(n.pods)-1].Addrs[i]))
		for _, other := range w.nodes {
			w.traffic.Open(other.Host, echo(addr))
			w.traffic.Open(pod.Host, echo(other.Addrs[i]))
			if other != n {
				w.traffic.Open(pod.Host, echo(other.pods[0].Addrs[i]))
			}
		}
	}
}

func (w *world) openPort(n *node, port uint16) {
	for _, addr := range n.Addrs {
		w.traffic.Open(w.Outside, netip.AddrPortFrom(addr, port))
	}
}

func (w *world) wantPort(n *node, port uint16, open bool) {
	w.t.Helper()
	for _, addr := range n.Addrs {
		lab.Eventually(w.t, fmt.Sprintf("port %d of %s is open: %t", port, addr, open), func() error {
			_, err := w.Outside.Reach(lab.TCP, netip.AddrPortFrom(addr, port), 2*time.Second)
			if !open && (err == nil || !strings.Contains(err.Error(), "refused")) {
				return fmt.Errorf("it is not refused: %v", err) //nolint:errorlint // it may be nil
			}
			if !open {
				return nil
			}
			return err
		})
	}
}
