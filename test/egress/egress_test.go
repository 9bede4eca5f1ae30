package egress

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// scene has a pod of the namespace shop on each node, and one with no egress address on node1.
type scene struct {
	*world
	shop  []*lab.Pod
	plain *lab.Pod
	// neighbour is a host on the near LAN.
	neighbour *lab.Host
}

// The steps follow docs/egress.md, on one running cluster. Pods of shop send all the time.
func TestNamespaceLeavesWithItsAddressAndNoOther(t *testing.T) {
	t.Parallel()
	s := &scene{world: newWorld(t, lab.DualStack, ranges, "--load-balancer-cidr=192.168.1.207/32", "--service-proxy",
		"--no-masquerade-cidr=203.0.113.1/32", "--flows")}
	s.neighbour = lab.NewHost(t, "neighbour")
	s.Near.Plug(s.neighbour, "eth0", lab.Prefixes("192.168.1.99/24")...)
	s.Start(s.flags...)
	s.plain = s.Nodes[0].AddPod("plain")

	s.step("the first packet has the address, on each path, with a strict rp_filter", func() {
		s.annotate("shop", shop4+", "+shop6)
		for _, n := range s.Nodes {
			pod := n.AddPod("shop/on-" + n.Name)
			s.keepSending(pod)
			s.shop = append(s.shop, pod)
		}
		s.waitLeaves(shop4, s.shop...)
		s.waitLeaves(shop6, s.shop...)
	})
	s.step("the cluster's own traffic is untouched", s.insideIsUntouched)
	s.step("large datagrams pass the extra hop", func() { s.exchangeLargeDatagrams(s.shop...) })
	s.step("the fast path carries each kind of connection", s.takesTheFastPath)
	s.step("the holder follows each Node", s.followsNodes)
	s.step("a repair writes only the difference", s.repairsOnlyTheDamage)
	s.step("podwayctl explains it", s.explains)
	s.step("nobody borrows the address", s.nobodyBorrows)
	s.step("an idle connection outlives restarts, also with no API server", s.survivesRestarts)
	s.step("damage leaks nothing, and is repaired", s.survivesDamage)
	s.step("the address moves, and the old holder yields or wins", s.moves)
	s.step("a running pod gets the address, on connections that are open too", s.annotatesRunningPod)
	s.step("a new pod inherits no connection with its address", s.inheritsNoConnection)
	s.step("a wrong annotation cuts its pods off", s.wrongAnnotations)
	s.step("flows name the real pod", s.flowsNameThePod)
	s.step("policy is judged first", s.policyComesFirst)
	s.step("a daemon that has lost its flag lets nothing out", s.losesItsFlag)
	s.step("nor does a node that joins then, or has lost its data folder", s.joinsWithoutTheFlag)
	s.step("with no right to read Namespaces, only a new node holds its pods back", s.joinsWithoutTheRights)
	s.step("without the annotations, the feature turns itself off", s.turnsOff)
}

func (s *scene) insideIsUntouched() {
	testkit.WaitPromises(s.t, append(slices.Clone(s.shop), s.plain))
	seen, err := s.plain.Reach(lab.TCP, netip.AddrPortFrom(s.OutsideAddrs[0], lab.EchoPort), lab.Patience)
	if err != nil || seen != s.plain.Node.Addrs[0] {
		s.t.Fatalf("a pod of another namespace is seen as %s: %v", seen, err)
	}
	// With IPVS, which only test/vm has, a connection to a Service is marked as one that leaves.
	holder := s.holder(shop4, s.Nodes...)
	holder.Run("nft", fmt.Sprintf(`table ip ipvs { chain in { type filter hook prerouting priority 2;
		ip daddr %s ct state new ct mark set ct mark | %#x; }; }`, s.plain.Addrs[0], owned.ConnMarkEgress))
	lab.Must(s.t, "reaching a pod from the holder",
		s.shop[slices.Index(s.Nodes, holder)].ReachUntranslated(s.plain.Addrs[0], lab.Patience))
	holder.Run("nft", "delete table ip ipvs")

	far := s.shop[2]
	s.Router.Serve(lab.EchoPort)
	s.Router.Route(far.Node.Ranges[0], far.Node.Addrs[0])
	lab.Must(s.t, "reaching a --no-masquerade-cidr",
		far.ReachUntranslated(netip.MustParseAddr("203.0.113.1"), lab.Patience))
	s.Router.Run("ip", "route", "del", far.Node.Ranges[0].String())

	// A client outside is answered from the address that it dialled. A Service's outside endpoint sees the pod's own.
	s.API.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop},
 spec: {type: NodePort, externalTrafficPolicy: Local, ports: [{port: 80, nodePort: 30080}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{name: "", port: %d}],
 metadata: {name: web, namespace: shop, labels: {kubernetes.io/service-name: web}},
 endpoints: [{addresses: [%s], nodeName: node3}]}
---
{apiVersion: v1, kind: Service, metadata: {name: partner, namespace: shop},
 spec: {clusterIP: 10.96.0.80, ports: [{port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{name: "", port: %d}],
 metadata: {name: partner, namespace: shop, labels: {kubernetes.io/service-name: partner}},
 endpoints: [{addresses: [%s]}]}`, lab.EchoPort, far.Addrs[0], partnerPort, s.OutsideAddrs[0]))
	reach := func(from *lab.Host, to netip.AddrPort) {
		lab.Eventually(s.t, fmt.Sprint(from.Name, " reaches ", to), func() error {
			_, err := from.Reach(lab.TCP, to, attempt)
			return err
		})
	}
	reach(s.Outside, netip.AddrPortFrom(far.Node.Addrs[0], 30080))
	for _, pod := range s.shop {
		reach(pod.Host, netip.MustParseAddrPort("10.96.0.80:80"))
	}
}

// exchangeLargeDatagrams sends some that just fit the outside's link, and some that are fragmented everywhere.
func (w *world) exchangeLargeDatagrams(pods ...*lab.Pod) {
	for _, pod := range pods {
		for _, outside := range w.OutsideAddrs {
			session, err := pod.Dial(lab.UDP, netip.AddrPortFrom(outside, partnerPort), lab.Patience)
			lab.Must(w.t, "dialling", err)
			for _, size := range []int{1420, 4000} {
				lab.Eventually(w.t, fmt.Sprint(pod.Name, " exchanges ", size, " bytes with ", outside), func() error {
					return exchange(session, size)
				})
			}
			_ = session.Close()
		}
	}
}

// repairsOnlyTheDamage fails if the kernel lists something otherwise than it was written.
func (s *scene) repairsOnlyTheDamage() {
	holder := s.holder(shop4, s.Nodes...)
	lab.Eventually(s.t, "the holder repairs a rule", func() error {
		_, _ = holder.Try("ip", "rule", "del", "priority", "1121", "protocol", "114")
		if log := holder.Daemon.Output(); !strings.Contains(log, "part=egress what=") {
			return fmt.Errorf("its log is:\n%s", log)
		}
		return nil
	})
	if log := holder.Daemon.Output(); !strings.Contains(log, `what="[routes and rules for egress addresses]"`) {
		s.t.Errorf("the holder has repaired what nobody damaged:\n%s", log)
	}
}

// flowsNameThePod also checks that the holder does not count the connection a second time.
func (s *scene) flowsNameThePod() {
	holder, far := s.holder(shop4, s.Nodes...), s.shop[2]
	flows := func(n *lab.Node) []string {
		return []string{testkit.Bin("podwayctl"), "flows", "--to", "203.0.113.2", "-o", "json", "--data-dir", n.DataDir}
	}
	s.waitPrints(far.Node.Host, flows(far.Node), `"on-node3"`)
	s.waitPrints(holder.Host, flows(holder), `"on-`+holder.Name+`"`)
	if out := holder.Run(flows(holder)[0], flows(holder)[1:]...); strings.Contains(out, "node3") ||
		strings.Contains(out, "10.244.3.") {
		s.t.Errorf("the holder has recorded another node's connections:\n%s", out)
	}
}

func (s *scene) explains() {
	holder, far := s.holder(shop4, s.Nodes...), s.shop[2]
	ctl := func(args ...string) []string {
		return slices.Concat([]string{testkit.Bin("podwayctl")}, args, []string{"--data-dir", far.Node.DataDir})
	}
	s.waitPrints(far.Node.Host, ctl("status"), shop4+" of shop, held by "+holder.Name+" on the LAN")
	s.API.Create("/api/v1/namespaces/shop/serviceaccounts", "{metadata: {name: default}}")
	s.API.Create("/api/v1/namespaces/shop/pods",
		"{metadata: {name: on-node3}, spec: {nodeName: node3, containers: [{name: a, image: a}]}}")
	s.API.Patch("/api/v1/namespaces/shop/pods/on-node3/status",
		fmt.Sprintf(`{"status":{"phase":"Running","podIP":%q,"podIPs":[{"ip":%[1]q}]}}`, far.Addrs[0]))
	s.waitPrints(far.Node.Host, ctl("explain", "shop/on-node3", "203.0.113.2:443", "-o", "json", "--kubeconfig",
		s.API.Kubeconfig(testkit.AdminToken)), `"seen": "`+shop4, "it leaves "+holder.Name,
		"tunnelled there from node3")
	page := get(s.t, holder, "/metrics")
	if !testkit.ContainsAll(page, `podway_egress_addresses{holder="none"} 0`, `used_ratio{address="`+shop4) {
		s.t.Errorf("the holder's metrics are:\n%s", page)
	}
}

// nobodyBorrows lets a pod and a host on the LAN send the frames that a node would, in tunnels of their own.
func (s *scene) nobodyBorrows() {
	holder := s.holder(shop4, s.Nodes...)
	const borrowPort = 7009
	s.Router.Run("nft", fmt.Sprintf(`table inet borrowed { set sources { type ipv4_addr; flags dynamic; };
		chain in { type filter hook prerouting priority -300; udp dport %d add @sources { ip saddr }; }; }`,
		borrowPort))
	dropped := func() string { return holder.Run("nft", "list chain inet podway-egress sender") }
	for _, h := range []*lab.Host{s.neighbour, s.plain.Host} {
		h.Sh(fmt.Sprintf(`ip link add own type vxlan id 112113 dstport 4789 remote %s && ip link set own up &&
			ip address add 10.244.3.77/32 dev own && ip route add 198.18.1.0/24 dev own &&
			ip neigh add 198.18.1.1 lladdr 03:04:c0:a8:01:c8 dev own`, holder.Addrs[0]))
		before := dropped()
		_, _ = h.Reach(lab.UDP, netip.AddrPortFrom(netip.MustParseAddr("198.18.1.1"), borrowPort), attempt/4)
		if h == s.neighbour && dropped() == before {
			s.t.Errorf("the holder has not seen the neighbour's tunnel packet:\n%s", before)
		}
		h.Run("ip", "link", "del", "own")
	}
	if out := s.Router.Run("nft", "list table inet borrowed"); strings.Contains(out, "elements") {
		s.t.Fatalf("a packet has passed:\n%s", out)
	}
}

func (s *scene) survivesRestarts() {
	holder := s.holder(shop4, s.Nodes...)
	var idle []*lab.Session
	for _, pod := range s.shop {
		session, err := pod.Dial(lab.TCP, s.partner(shop4), lab.Patience)
		lab.Must(s.t, "dialling", err)
		defer session.Close()
		idle = append(idle, session)
	}
	exchangeAll := func() {
		s.t.Helper()
		for _, session := range idle {
			lab.Must(s.t, "using an idle connection", session.Exchange(lab.Patience))
		}
	}
	// While the holder's daemon is away, the other node answers ARP for it.
	_ = holder.Daemon.Stop(syscall.SIGKILL)
	s.Router.Run("ip", "neigh", "flush", "to", shop4)
	exchangeAll()
	s.StartDaemon(holder, s.flags...)
	holder.WaitReady()

	mend := s.cutFromAPI()
	s.restart(syscall.SIGTERM, s.Nodes...)
	s.Router.Run("ip", "neigh", "flush", "to", shop4)
	exchangeAll()
	if now := s.holder(shop4, s.Nodes...); now != holder {
		s.t.Fatalf("restarts have moved the address from %s to %s", holder.Name, now.Name)
	}
	mend()
	for i, n := range s.Nodes {
		n.WaitReady()
		if timeout := shortestTimeout(s.t, idle[i], n, holder); timeout < 23*time.Hour {
			s.t.Errorf("conntrack forgets the idle connection of %s's pod after %s", n.Name, timeout)
		}
	}
}

// cutFromAPI refuses the nodes' connections to the API server.
func (w *world) cutFromAPI() (mend func()) {
	w.Router.Run("nft", `table inet down { chain in { type filter hook input priority 0;
		iifname != "lo" tcp dport 6443 reject with tcp reset; }; }`)
	return func() { w.Router.Run("nft", "delete table inet down") }
}

func (s *scene) survivesDamage() {
	for _, damage := range []string{
		"(echo delete table inet podway-egress; nft list table inet podway-egress) | nft -f -",
		"nft flush ruleset", "nft delete table inet podway-egress", "ip link del pw-egress",
		"ip rule del priority 1125 && ip -6 rule del priority 1125",
	} {
		for _, n := range s.Nodes {
			n.Sh(damage)
		}
		s.waitLeaves(shop4, s.shop...)
		s.waitLeaves(shop6, s.shop...)
	}
	// With no daemon, and with a masquerade rule of another program.
	holder := s.holder(shop4, s.Nodes...)
	for _, n := range []*lab.Node{holder, s.Nodes[2]} {
		_ = n.Daemon.Stop(syscall.SIGTERM)
		n.Sh(`nft flush ruleset &&
			nft 'table inet other { chain out { type nat hook postrouting priority 100;
			oifname "eth0" masquerade; }; }'`)
		if n != holder {
			s.waitLeaves(shop4, s.shop[2])
		} else {
			s.waitCutOff(shop4, s.shop[slices.Index(s.Nodes, n)])
			s.waitCutOff(shop4, s.shop[2])
			// The daemon comes back as after a reboot.
			lab.Must(s.t, "emptying the run folder",
				os.Remove(filepath.Join(owned.RunDir(n.DataDir), "egress-nodes.json")))
		}
		n.Run("nft", "delete table inet other")
		s.StartDaemon(n, s.flags...)
		s.waitLeaves(shop4, s.shop...)
	}
}

func (s *scene) moves() {
	old := s.holder(shop4, s.Nodes...)
	// The neighbour sends nothing to the address, so only an announcement can change its entry.
	s.neighbour.Run("ip", "neigh", "replace", shop4, "dev", "eth0", "nud", "stale", "lladdr",
		old.Link("eth0").Attrs().HardwareAddr.String())
	mend := s.cutFromAPI()
	plug := s.unplug(old)
	next := s.holder(shop4, s.without(old)...)
	s.waitPrints(s.neighbour, []string{"ip", "neigh", "show", shop4}, next.Link("eth0").Attrs().HardwareAddr.String())
	s.waitLeaves(shop4, podsNotOn(old, s.shop)...)
	s.waitLeaves(shop6, podsNotOn(old, s.shop)...)

	plug()
	mend()
	addr := netip.MustParseAddr(shop4)
	lab.Eventually(s.t, "one node answers for the address", func() error {
		want := s.holder(shop4, s.Nodes...).Link("eth0").Attrs().HardwareAddr.String()
		answers, err := testkit.AskARP(s.neighbour, addr)
		if err == nil && !slices.Equal(answers[addr], []string{want}) {
			return fmt.Errorf("the answers are %v, want one with %s", answers[addr], want)
		}
		return err
	})
	s.waitLeaves(shop4, s.shop...)
}

func (s *scene) annotatesRunningPod() {
	for _, n := range s.Nodes[:2] { // one of them is the holder
		namespace := "late-" + n.Name
		pod := n.AddPod(namespace + "/pod")
		session, err := pod.Dial(lab.UDP, netip.AddrPortFrom(s.OutsideAddrs[0], lab.EchoPort), lab.Patience)
		lab.Must(s.t, "dialling", err)
		s.waitSeenAs(session, n.Addrs[0].String())
		s.waitFast(session)
		s.annotate(namespace, shop4)
		s.waitSeenAs(session, shop4)
		s.removeAnnotation(namespace)
		s.waitSeenAs(session, n.Addrs[0].String())
		_ = session.Close()
	}
}

func (s *scene) waitSeenAs(session *lab.Session, address string) {
	s.t.Helper()
	lab.Eventually(s.t, "the open connection has the source "+address, func() error {
		err := session.Exchange(attempt / 4)
		if err == nil && session.Seen.String() != address {
			return fmt.Errorf("it is seen as %s", session.Seen)
		}
		return err
	})
}

func (s *scene) wrongAnnotations() {
	far := s.Nodes[2]
	s.annotate("lone", "198.51.100.1")
	s.keepSending(far.AddPod("lone/pod"))

	s.annotate("other", "192.168.1.201")
	pod := far.AddPod("other/pod")
	s.keepSending(pod)
	s.waitLeaves("192.168.1.201", pod)
	s.waitCutOff(shop6, pod) // it has no address of that family

	// A sender that keeps its port follows a change too.
	session, err := pod.Dial(lab.UDP, s.partner(shop4), lab.Patience)
	lab.Must(s.t, "dialling", err)
	defer session.Close()
	s.waitFast(session)
	s.annotate("kept", "192.168.1.201")
	s.annotate("other", shop4)
	s.waitSeenAs(session, shop4)

	for text, reason := range map[string]string{
		"192.168.1.2000": "not a unicast IP address", "192.168.1.50": "outside the egress ranges",
		"192.168.1.207": "also in the LoadBalancer ranges",
	} {
		s.annotate("other", text)
		s.waitEvent("other", `"`+text+`"`, reason)
	}
	s.waitCutOff(shop4, pod)
	s.waitEvent("lone", "no node holds", "198.51.100.1", "in no node's subnet")
}

func (s *scene) policyComesFirst() {
	const policies = "/apis/networking.k8s.io/v1/namespaces/shop/networkpolicies"
	s.API.Create(policies, `{metadata: {name: partner}, spec: {podSelector: {}, policyTypes: [Ingress, Egress],
		egress: [{to: [{ipBlock: {cidr: 203.0.113.2/32}}]}]}}`)
	s.waitCutOff(shop6, s.shop[2])
	s.waitLeaves(shop4, s.shop[2])
	s.API.Delete(policies + "/partner")
}

// routed is an address on no link.
const routed = "198.51.100.1"

const holdTime = 3 * time.Second

// newRoutedWorld has each node peer with the router.
func newRoutedWorld(t *testing.T, flags ...string) (*world, testkit.Bird) {
	w := newWorld(t, lab.IPv4, append([]string{
		ranges, "--bgp-asn=64512", "--bgp-peer=192.168.1.1=65000", "--bgp-hold-time=" + holdTime.String(),
		"--bgp-graceful-restart=false",
	}, flags...)...)
	bird := testkit.StartBird(t, w.Router, map[string]string{
		"node1": "neighbor 192.168.1.11 as 64512", "node2": "neighbor 192.168.1.12 as 64512",
		"node3": "neighbor 192.168.2.13 as 64512",
	})
	w.API.Patch("/api/v1/nodes/node3",
		`{"metadata":{"annotations":{"podway.github.io/bgp-peers":"192.168.2.1=65000"}}}`)
	return w, bird
}

func TestAddressWorksUnderWireGuardByBGPAndOnALink(t *testing.T) {
	t.Parallel()
	w, bird := newRoutedWorld(t, "--encryption=wireguard")
	const own = "192.168.1.202"
	w.Nodes[1].AddAddr("eth0", netip.MustParsePrefix(own+"/24"))
	w.annotate("shop", routed)
	w.Start(w.flags...)
	pods := w.addPods("shop")
	stop := w.keepSending(pods...)
	announcedBy := func(holder *lab.Node) {
		t.Helper()
		lab.Eventually(t, "only "+holder.Name+" announces the address", func() error {
			out := bird.Ask("show route " + routed + "/32")
			if strings.Count(out, "[node") != 1 || !strings.Contains(out, "["+holder.Name) {
				return fmt.Errorf("the router has %s", out)
			}
			return nil
		})
	}

	w.step("one node announces the address, and both ways to it are encrypted", func() {
		announcedBy(w.holder(routed, w.Nodes...))
		capture := testkit.StartCapture(t, w.Near.Host)
		w.waitLeaves(routed, pods...)
		w.exchangeLargeDatagrams(pods...)
		inClear := func(f testkit.Frame) bool {
			source, dest := f.Addrs()
			return f.HasPayload() && source.String() != routed && dest.String() != routed
		}
		if count := capture.Count(inClear); count > 0 {
			t.Errorf("%d frames between the nodes were not encrypted", count)
		}
	})
	w.step("the holder keeps the address and its connections through a restart", func() {
		holder := w.holder(routed, w.Nodes...)
		session, err := podsNotOn(holder, pods)[0].Dial(lab.TCP, w.partner(routed), lab.Patience)
		lab.Must(t, "dialling", err)
		defer session.Close()
		w.restart(syscall.SIGTERM, holder)
		holder.WaitReady()
		announcedBy(holder)
		lab.Must(t, "using the connection", session.Exchange(lab.Patience))
	})
	w.step("another node announces it when its holder is lost", func() {
		old := w.holder(routed, w.Nodes...)
		plug := w.unplug(old)
		announcedBy(w.holder(routed, w.without(old)...))
		w.waitLeaves(routed, podsNotOn(old, pods)...)
		plug()
	})
	w.step("a node that has the address on a link is its holder", func() {
		w.annotate("shop", own)
		if holder := w.holder(own, w.Nodes...); holder != w.Nodes[1] {
			t.Fatalf("%s holds the address of node2", holder.Name)
		}
		w.waitLeaves(own, pods...)
	})
	w.step("without the annotation and the flag, nothing is left", func() {
		stop()
		first := w.Nodes[0]
		lab.Must(t, "deleting the pod", pods[0].Del())
		_ = first.Daemon.Stop(syscall.SIGTERM)
		first.Run(testkit.Bin("podwayctl"), "uninstall", "--data-dir", first.DataDir, "--cni-conf-dir", first.ConfDir,
			"--cni-bin-dir", first.BinDir)
		w.waitClean(first)

		w.removeAnnotation("shop")
		w.flags = w.flags[1:]
		w.restart(syscall.SIGTERM, w.Nodes[2])
		w.waitClean(w.Nodes[2])
		seen, err := pods[2].Reach(lab.TCP, netip.AddrPortFrom(w.OutsideAddrs[0], lab.EchoPort), lab.Patience)
		if err != nil || seen != w.Nodes[2].Addrs[0] {
			t.Errorf("the pod is seen as %s: %v", seen, err)
		}
	})
}
