package balancer

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const (
	lanRanges = "--load-balancer-cidr=192.168.1.200-192.168.1.209,fd00:1::200/124,172.30.0.200/32,fd00:30::200/128"
	web4      = "192.168.1.200"
	web6      = "fd00:1::200"
)

// lan is three nodes and a plain Linux host on one switch, with a dual-stack Service "web" on every node.
type lan struct {
	*world
	client *lab.Host
	pods   []*lab.Pod
	flags  []string
}

func newLAN(t *testing.T, ownProxy bool) *lan {
	site := lab.NewSite(t, lab.DualStack)
	for range 3 {
		site.AddNode(site.Near)
	}
	l := &lan{world: newWorld(t, site, ownProxy), client: lab.NewHost(t, "client"), flags: []string{lanRanges}}
	site.Near.Plug(l.client, "eth0", lab.Prefixes("192.168.1.50/24", "fd00:1::50/64")...)
	if ownProxy {
		l.flags = append(l.flags, "--service-proxy")
	} else {
		l.startKubeProxies()
	}
	l.startController(lanRanges)
	l.Start(l.flags...)
	l.pods = l.AddPods()
	l.expose("web", "", "ipFamilyPolicy: RequireDualStack")
	l.back("web", l.pods...)
	l.waitAddresses("web", web4, web6)
	waitServed(t, l.client, web4)
	waitServed(t, l.client, web6)
	return l
}

// unplug cuts a node off in silence, as a loss of power does behind another switch.
func (l *lan) unplug(n *lab.Node) (plug func()) {
	port := fmt.Sprint("port", 2+slices.Index(l.Nodes, n))
	l.Near.Run("ip", "link", "set", port, "nomaster")
	return func() { l.Near.Run("ip", "link", "set", port, "master", "br0") }
}

func (l *lan) without(n *lab.Node) []*lab.Node {
	return slices.DeleteFunc(slices.Clone(l.Nodes), func(other *lab.Node) bool { return other == n })
}

// waitPointsAt waits until the client's neighbour entry has a node's MAC.
func (l *lan) waitPointsAt(addr string, n *lab.Node) {
	l.t.Helper()
	mac := n.Link("eth0").Attrs().HardwareAddr.String()
	lab.Eventually(l.t, "the client sends "+addr+" to "+n.Name, func() error {
		out := l.client.Run("ip", "neigh", "show", addr)
		if out == "" { // the kernel has dropped the entry, and an announcement makes none
			_, _ = l.client.Reach(lab.TCP, echo(addr), lab.Patience/60)
		}
		if !strings.Contains(out, mac) {
			return fmt.Errorf("its entry is %q", out)
		}
		return nil
	})
}

// The steps follow docs/load-balancer.md, on one running cluster.
func TestAddressIsAnsweredOnTheLANByOneNodeThroughRestartsAndFailures(t *testing.T) {
	t.Parallel()
	l := newLAN(t, false)
	holder := l.holder(web4, l.Nodes, nil)
	l.waitPointsAt(web4, holder)
	if out := holder.Sh("ip addr; ip route show table local"); strings.Contains(out, web4) {
		t.Errorf("the address is one of the node's own:\n%s", out)
	}
	out, _ := holder.Try(testkit.Bin("podwayctl"), "status", "--data-dir", holder.DataDir)
	if !strings.Contains(out, web4+" of default/web, held by "+holder.Name+" on eth0") {
		t.Errorf("podwayctl status says:\n%s", out)
	}

	t.Log("while the holder's daemon is away its connections go on, and new clients are pointed at it")
	session, err := l.client.Dial(lab.TCP, echo(web4), lab.Patience)
	lab.Must(t, "connecting", err)
	defer session.Close()
	_ = holder.Daemon.Stop(syscall.SIGKILL)
	l.client.Run("ip", "neigh", "flush", "all")
	waitServed(t, l.client, web4)
	l.waitPointsAt(web4, holder)
	l.StartDaemon(holder, l.flags...)
	if back := l.holder(web4, l.Nodes, nil); back != holder {
		t.Errorf("the restart moved the address from %s to %s", holder.Name, back.Name)
	}
	lab.Must(t, "using the connection from before", session.Exchange(lab.Patience))

	t.Log("with Local it follows the pod, and the client's address is kept")
	l.expose("local", "", "externalTrafficPolicy: Local")
	const local = "192.168.1.201"
	l.waitAddresses("local", local)
	for _, pod := range l.pods[:2] {
		l.back("local", pod)
		l.holder(local, []*lab.Node{pod.Node}, nil)
		if seen := waitServed(t, l.client, local); seen.String() != "192.168.1.50" {
			t.Errorf("the pod saw %s", seen)
		}
	}

	t.Log("the node of the only pod is answered for while its daemon is away, even if that pod is terminating")
	l.backWith("local", terminating, l.pods[1])
	l.expose("empty", "podway.github.io/addresses: 192.168.1.206", "externalTrafficPolicy: Local")
	l.waitEvent("empty", "192.168.1.206", "no ready endpoint")
	l.holder(local, l.Nodes, nil)
	lab.Must(t, "stopping the daemon", l.Nodes[1].Daemon.Stop(syscall.SIGTERM))
	l.client.Run("ip", "neigh", "flush", "all")
	waitServed(t, l.client, local)
	l.StartDaemon(l.Nodes[1], l.flags...)

	t.Log("an excluded node lets go, and the label is named if no other can answer")
	l.exclude(l.Nodes[1], `""`)

	t.Log("another host that answers is named")
	stranger := lab.NewHost(t, "stranger")
	l.Near.Plug(stranger, "eth0", lab.Prefixes("192.168.1.205/24")...)
	l.expose("contested", "podway.github.io/addresses: 192.168.1.205", "")
	l.waitEvent(l.holder("192.168.1.205", l.Nodes, nil).Name, "192.168.1.205",
		stranger.Link("eth0").Attrs().HardwareAddr.String(), "DHCP")
	l.waitEvent("local", local, "exclude-from-external-load-balancers")
	l.exclude(l.Nodes[1], "null")

	t.Log("an address of a second link is answered there alone")
	vlan, guest := lab.NewLAN(t, "vlan"), lab.NewHost(t, "guest")
	vlan.Plug(guest, "eth0", lab.Prefixes("172.30.0.50/24", "fd00:30::50/64")...)
	vlan.Plug(l.Nodes[2].Host, "eth1", lab.Prefixes("172.30.0.13/24", "fd00:30::13/64")...)
	l.expose("second", `podway.github.io/addresses: "172.30.0.200,fd00:30::200"`, "ipFamilyPolicy: RequireDualStack")
	l.back("second", l.pods[0])
	waitServed(t, guest, "172.30.0.200")
	l.client.Run("ip", "route", "add", "172.30.0.200", "dev", "eth0")
	if _, err := l.client.Reach(lab.TCP, echo("172.30.0.200"), lab.Patience/60); err == nil {
		t.Error("it is answered on the first link too")
	}

	t.Log("the only node on that link has its kernel answer while its daemon is away")
	lab.Must(t, "stopping the daemon", l.Nodes[2].Daemon.Stop(syscall.SIGTERM))
	guest.Run("ip", "neigh", "flush", "all")
	waitServed(t, guest, "172.30.0.200")
	l.StartDaemon(l.Nodes[2], l.flags...)
	lab.Eventually(t, "the daemon answers in the kernel's place", func() error {
		if tables := l.Nodes[2].Run("nft", "list", "tables"); strings.Contains(tables, "netdev") {
			return fmt.Errorf("there are:\n%s", tables)
		}
		return nil
	})

	t.Log("replies to a client behind that link's router leave by that link, with or without a default route on it")
	remote := behind(t, guest)
	for _, addr := range []string{"172.30.0.200", "fd00:30::200"} {
		waitServed(t, remote, addr)
	}
	l.Nodes[2].Sh("ip rule del priority 1129; ip route add default via 172.30.0.50 metric 500")
	lab.Eventually(t, "the replies use the link's default route", func() error {
		if out := l.Nodes[2].Run("ip", "route", "show", "table", "11211"); !strings.Contains(out, "172.30.0.50") {
			return fmt.Errorf("their table has %q", out)
		}
		return nil
	})
	l.back("second", l.pods[2])
	waitServed(t, remote, "172.30.0.200")

	t.Log("the holder is lost while the API server is down, and comes back")
	for _, addr := range []string{web4, web6} {
		lost := l.holder(addr, l.Nodes, nil)
		waitServed(t, l.client, addr)
		mend := l.cutFromAPI(l.Nodes...)
		plug := l.unplug(lost)
		heir := l.holder(addr, l.without(lost), lost)
		l.waitPointsAt(addr, heir)
		waitServed(t, l.client, addr)
		plug()
		l.waitPointsAt(addr, l.holder(addr, l.Nodes, nil))
		mend()
	}

	t.Log("uninstalling leaves no rule, route or setting for the replies")
	n := l.Nodes[2]
	lab.Must(t, "stopping the daemon", n.Daemon.Stop(syscall.SIGTERM))
	lab.Must(t, "deleting the pod", l.pods[2].Del())
	n.Run(testkit.Bin("podwayctl"), "uninstall", "--data-dir", n.DataDir, "--cni-conf-dir", n.ConfDir,
		"--cni-bin-dir", n.BinDir)
	left := n.Sh(`nft list tables | grep podway || true; for f in -4 -6; do ip $f rule | grep fwmark || true
		ip $f route show table all proto 113; ip $f neigh show nud permanent; done
		grep -v 0 /proc/sys/net/ipv4/conf/eth1/src_valid_mark || true`)
	if left != "" {
		t.Errorf("there is still:\n%s", left)
	}
	l.holder(web4, l.without(n), n)
}

// behind returns a client for which a host is the router.
func behind(t *testing.T, router *lab.Host) *lab.Host {
	client := lab.NewHost(t, "remote")
	router.Forward()
	lab.Cable(router, "inner", client, "eth0")
	for _, gateway := range lab.Prefixes("172.31.0.1/24", "fd00:31::1/64") {
		router.AddAddr("inner", gateway)
		client.AddAddr("eth0", netip.PrefixFrom(gateway.Addr().Next(), gateway.Bits()))
		client.Gateways(gateway.Addr())
	}
	return client
}

func TestHolderWhoseKubeProxyHangsYieldsWhenThePodIsReplaced(t *testing.T) {
	t.Parallel()
	l := newLAN(t, false)
	holder := l.holder(web4, l.Nodes, nil)
	lab.Eventually(t, "the holder has heard its kube-proxy", func() error {
		if !strings.Contains(holder.Daemon.Output(), "kube-proxy answers") {
			return errors.New("its log does not say so")
		}
		return nil
	})
	l.kubeProxies[holder].Signal(syscall.SIGSTOP)
	defer l.kubeProxies[holder].Signal(syscall.SIGCONT)
	l.back("web", l.without(holder)[0].AddPod("successor"))
	for _, pod := range l.pods {
		lab.Must(t, "deleting a pod", pod.Del())
	}
	l.waitPointsAt(web4, l.holder(web4, l.Nodes, holder))
	waitServed(t, l.client, web4)
}

func TestAddressIsServedByPodwaysOwnProxyAndOutlivesItsHolder(t *testing.T) {
	t.Parallel()
	l := newLAN(t, true)
	l.API.Patch(services+"/web", `{"spec":{"externalTrafficPolicy":"Local"}}`)

	t.Log("a cordoned holder hands its address over")
	cordoned := l.holder(web4, l.Nodes, nil)
	l.cordon(cordoned, true)
	lost := l.holder(web4, l.Nodes, cordoned)

	t.Log("all daemons restart while the API server is down, and go on as before")
	l.cutFromAPI(l.Nodes...)
	l.restartAll(l.flags)
	l.client.Run("ip", "neigh", "flush", "all")
	waitServed(t, l.client, web4)
	if after := l.holder(web4, l.Nodes, nil); after != lost {
		t.Errorf("the address moved from %s to %s", lost.Name, after.Name)
	}

	t.Log("a holder that is lost is still replaced")
	plug := l.unplug(lost)
	l.waitPointsAt(web4, l.holder(web4, l.without(lost), lost))
	if seen := waitServed(t, l.client, web4); seen.String() != "192.168.1.50" {
		t.Errorf("the pod saw %s", seen)
	}

	t.Log("a LAN that drops the beats is named, and so is IPVS without strictARP")
	l.Near.Run("nft",
		"table bridge beats { chain f { type filter hook forward priority 0; ether type 0x88b5 drop; }; }")
	plug()
	testkit.WaitProblem(t, lost, web4, "0x88B5")
	lost.Run("ip", "link", "add", "kube-ipvs0", "type", "bridge")
	testkit.WaitProblem(t, lost, "IPVS", "strictARP")
}
