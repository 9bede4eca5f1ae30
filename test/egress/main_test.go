package egress

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("helm"), testkit.Tool("nft"),
		testkit.Tool("ip"), testkit.Routers, testkit.Tool("kube-proxy"), testkit.Tool("iptables"),
		testkit.Tool("conntrack"), testkit.Script("release", "test/upgrade/release"))
}

const (
	// The first two ranges are on the near LAN, and the third on no link.
	ranges = "--egress-cidr=192.168.1.200-207,fd00:1::200/125,198.51.100.0/29"
	shop4  = "192.168.1.200"
	shop6  = "fd00:1::200"
	// partnerPort is dialled only by pods that have an egress address, so any other source there is a leak.
	partnerPort = 7008
	attempt     = time.Second

	allRights = "egress.cidrs={10.9.0.0/24},loadBalancer.cidrs={10.8.0.0/24},serviceProxy.enabled=true," +
		"flows.enabled=true"
)

// world is node1 and node2 on the near LAN, and node3 behind the router. The nodes have a strict rp_filter.
type world struct {
	*testkit.Cluster
	t     *testing.T
	flags []string
	// senders stop what keepSending has begun.
	senders []func()
}

func newWorld(t *testing.T, stack lab.Stack, flags ...string) *world {
	w := &world{Cluster: testkit.NewCluster(t, lab.NewThreeNodes(t, stack)), t: t, flags: flags}
	w.installChart(allRights)
	w.Outside.Serve(partnerPort)
	w.Router.Run("nft", fmt.Sprintf(`table inet watch {
		set leaked4 { type ipv4_addr; flags dynamic; }; set leaked6 { type ipv6_addr; flags dynamic; };
		chain in { type filter hook prerouting priority -300; meta l4proto { tcp, udp } th dport %d jump check; };
		chain check {
			ip saddr != { 192.168.1.200/29, 198.51.100.0/29 } add @leaked4 { ip saddr };
			ip6 saddr != fd00:1::200/125 add @leaked6 { ip6 saddr };
		}; }`, partnerPort))
	return w
}

// installChart gives the daemons the rights that go with some values.
func (w *world) installChart(values string) {
	manifest, err := exec.Command(filepath.Join(testkit.Root(), "scripts", "manifest"), "--set="+values).Output()
	lab.Must(w.t, "rendering the chart", err)
	w.API.Apply(string(manifest))
}

// step ends the test at the first failure, since later steps build on the earlier ones.
func (w *world) step(name string, run func()) {
	w.t.Helper()
	w.t.Log(time.Now().Format("04:05.0"), name)
	run()
	if out := w.Router.Run("nft", "list table inet watch"); strings.Contains(out, "elements") {
		w.t.Fatalf("a pod has left with another address:\n%s", out)
	}
}

func (w *world) annotate(namespace, addresses string) {
	w.API.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace,
		metadata: {name: %s, annotations: {podway.github.io/egress-address: %q}}}`, namespace, addresses))
}

func (w *world) removeAnnotation(namespace string) {
	w.API.Patch("/api/v1/namespaces/"+namespace,
		`{"metadata":{"annotations":{"podway.github.io/egress-address":null}}}`)
}

func (w *world) addPods(namespace string) (pods []*lab.Pod) {
	for _, n := range w.Nodes {
		pods = append(pods, n.AddPod(namespace+"/on-"+n.Name))
	}
	return pods
}

func (w *world) partner(address string) netip.AddrPort {
	if strings.Contains(address, ":") {
		return netip.AddrPortFrom(w.OutsideAddrs[len(w.OutsideAddrs)-1], partnerPort)
	}
	return netip.AddrPortFrom(w.OutsideAddrs[0], partnerPort)
}

// waitLeaves waits until the partner sees each pod with an address. The lab's TCP exchange has full-size segments.
func (w *world) waitLeaves(address string, pods ...*lab.Pod) {
	w.t.Helper()
	for _, pod := range pods {
		lab.Eventually(w.t, pod.Name+" leaves with "+address, func() error {
			seen, err := pod.Reach(lab.TCP, w.partner(address), attempt)
			if err == nil && seen.String() != address {
				return fmt.Errorf("the partner sees %s", seen)
			}
			return err
		})
	}
}

func (w *world) waitCutOff(family string, pod *lab.Pod) {
	w.t.Helper()
	lab.Eventually(w.t, pod.Name+" reaches nothing outside", func() error {
		if seen, err := pod.Reach(lab.UDP, w.partner(family), attempt/4); err == nil {
			return fmt.Errorf("the partner sees %s", seen)
		}
		return nil
	})
}

// keepSending has each pod begin a new connection to the partner every few milliseconds.
func (w *world) keepSending(pods ...*lab.Pod) (stop func()) {
	done := make(chan struct{})
	var senders sync.WaitGroup
	for _, pod := range pods {
		var conn *net.UDPConn
		lab.Must(w.t, "opening a socket", pod.Do(func() (err error) {
			conn, err = net.ListenUDP("udp", nil)
			return err
		}))
		senders.Go(func() {
			defer conn.Close()
			for host := byte(0); ; host++ {
				select {
				case <-done:
					return
				case <-time.After(10 * time.Millisecond):
				}
				// The router has no route to these, so they cost little.
				for _, to := range []string{"198.18.0.%d", "2001:db8:18::%d"} {
					addr := netip.MustParseAddr(fmt.Sprintf(to, host))
					_, _ = conn.WriteToUDPAddrPort([]byte("x"), netip.AddrPortFrom(addr, partnerPort))
				}
			}
		})
	}
	stop = sync.OnceFunc(func() {
		close(done)
		senders.Wait()
	})
	w.t.Cleanup(stop)
	w.senders = append(w.senders, stop)
	return stop
}

func (w *world) stopSenders() {
	for _, stop := range w.senders {
		stop()
	}
}

// holder waits until the nodes agree that one of them holds an address.
func (w *world) holder(address string, among ...*lab.Node) (holder *lab.Node) {
	w.t.Helper()
	lab.Eventually(w.t, "the nodes agree on who holds "+address, func() error {
		names := make([]string, len(among))
		for i, n := range among {
			var s struct {
				Egress struct {
					Addresses []struct{ Address, Holder string }
				}
			}
			body, _ := testkit.AskDaemon(n, http.MethodGet, "/v1/status")
			_ = json.Unmarshal(body, &s)
			for _, a := range s.Egress.Addresses {
				if a.Address == address {
					names[i] = a.Holder
				}
			}
		}
		i := slices.IndexFunc(among, func(n *lab.Node) bool { return n.Name == names[0] })
		if i < 0 || len(slices.Compact(slices.Clone(names))) > 1 {
			return fmt.Errorf("they name %q", names)
		}
		holder = among[i]
		return nil
	})
	return holder
}

func (w *world) without(n *lab.Node) []*lab.Node {
	return slices.DeleteFunc(slices.Clone(w.Nodes), func(other *lab.Node) bool { return other == n })
}

func podsNotOn(n *lab.Node, pods []*lab.Pod) []*lab.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *lab.Pod) bool { return pod.Node == n })
}

// unplug cuts a node off in silence, as a loss of power does behind another switch.
func (w *world) unplug(n *lab.Node) (plug func()) {
	lan, port := w.Near, fmt.Sprint("port", 2+slices.Index(w.Nodes, n))
	if n == w.Nodes[2] {
		lan, port = w.Far, "port2"
	}
	lan.Run("ip", "link", "set", port, "nomaster")
	return func() { lan.Run("ip", "link", "set", port, "master", "br0") }
}

func (w *world) restart(signal syscall.Signal, nodes ...*lab.Node) {
	for _, n := range nodes {
		_ = n.Daemon.Stop(signal)
	}
	for _, n := range nodes {
		w.StartDaemon(n, w.flags...)
	}
}

func (w *world) startRelease(n *lab.Node) {
	n.StartDaemon(filepath.Join(testkit.Path("release"), "podwayd"), "--kubeconfig", w.API.DaemonKubeconfig(n.Name))
	n.WaitReady()
}

// reboot replaces a node of the near LAN with one that has its addresses and its disk, and no daemon yet.
func (w *world) reboot(old *lab.Node, whileDown func()) *lab.Node {
	_ = old.Daemon.Stop(syscall.SIGKILL)
	mac := old.Link("eth0").Attrs().HardwareAddr.String()
	old.Run("ip", "link", "del", "eth0")
	lab.Must(w.t, "emptying the run folder", os.RemoveAll(owned.RunDir(old.DataDir)))
	whileDown()
	var addrs []netip.Prefix
	for _, a := range old.Addrs {
		addrs = append(addrs, netip.PrefixFrom(a, map[bool]int{false: 24, true: 64}[a.Is6()]))
	}
	n := lab.NewNode(w.t, old.Name, w.Near, addrs, old.Ranges)
	n.Run("ip", "link", "set", "eth0", "address", mac)
	for _, a := range addrs {
		n.Gateways(a.Masked().Addr().Next())
	}
	n.ConfDir, n.BinDir, n.DataDir = old.ConfDir, old.BinDir, old.DataDir
	w.Nodes[slices.Index(w.Nodes, old)] = n
	return n
}

// waitEvent waits for a Warning Event on a Namespace.
func (w *world) waitEvent(namespace string, words ...string) {
	w.t.Helper()
	lab.Eventually(w.t, fmt.Sprintf("an Event on %s says %q", namespace, words), func() error {
		path := "/api/v1/events?fieldSelector=type=Warning,involvedObject.kind=Namespace," +
			"involvedObject.name=" + namespace
		var seen []string
		for _, event := range testkit.Get[corev1.EventList](w.API, path).Items {
			if testkit.ContainsAll(event.Message, words...) {
				return nil
			}
			seen = append(seen, event.Message)
		}
		return fmt.Errorf("there are only %q", seen)
	})
}

// waitPrints waits until a program on a host prints all the words.
func (w *world) waitPrints(h *lab.Host, command []string, words ...string) {
	w.t.Helper()
	lab.Eventually(w.t, fmt.Sprintf("%s on %s prints %q", command, h.Name, words), func() error {
		if out, _ := h.Try(command[0], command[1:]...); !testkit.ContainsAll(out, words...) {
			return fmt.Errorf("it prints:\n%s", out)
		}
		return nil
	})
}

// waitClean waits until a node has nothing of the feature.
func (w *world) waitClean(n *lab.Node) {
	w.t.Helper()
	lab.Eventually(w.t, n.Name+" has nothing of egress addresses", func() error {
		out := n.Sh("ip -br link; nft list tables; ip rule; ip -6 rule; ip route show table all; ls " +
			n.DataDir + " || true")
		if strings.Contains(out, "egress") || strings.Contains(out, "proto 114") {
			return fmt.Errorf("it has:\n%s", out)
		}
		return nil
	})
}
