package flannel

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/testkit"
)

// ofCalico are words that only Calico's links, routes, rules and sets have.
var ofCalico = []string{"cali", "proto 80"}

// Calico's blocks lie in the podCIDRs of other nodes, and hold the two addresses that Podway would use there.
func thereAndBackFromCalico(w *world) {
	w.useCalico("calico")
	w.addPools()
	a, b, c := w.addNode(w.Near), w.addNode(w.Near), w.addNode(w.Far)
	apart := lab.Prefixes("10.244.200.0/24", "fd00:10:244:c8::/64")
	a.registerCalico(at(c.Ranges, 1))
	b.registerCalico(at(a.Ranges, 0))
	c.registerCalico(at(apart, 0))
	w.addVaultPolicy(a.Name + "-pod1")
	for _, n := range w.nodes {
		n.startFelix()
	}
	a.calicoPod("", at(c.Ranges, 2))
	vault := a.calicoPod("app: vault", at(c.Ranges, 3))
	b.calicoPod("", at(a.Ranges, 1))
	b.calicoPod("", at(a.Ranges, 3))
	c.calicoPod("", at(apart, 1))
	borrowed := c.calicoPod("", at(c.Ranges, 4))
	a.forget(vault)
	for _, other := range []*lab.Pod{a.pods[0], borrowed} {
		w.keepTrying(other, vault)
		w.keepTrying(vault, other)
	}
	a.nodePort(30001, borrowed)
	w.openPort(a, 30001)
	for _, n := range w.nodes {
		w.openEveryKind(n)
	}
	w.startController()

	// A switch from IPIP leaves tunl0 up. Each namespace has one if the kernel's module is loaded.
	a.Sh("ip link set tunl0 up || ip link add tunl0 up type vxlan id 4 dstport 4004")
	a.Sh("ip route add blackhole 10.99.0.0/26 proto 80") // as for a block in one of the controller's pools
	a.takeOver()
	w.traffic.Check("the first node's move")
	a.waitState("has none of Felix's rules", lacks("cali-", "cali:", "cali4", "cali6", "proto 80"))
	lab.Eventually(w.t, "tunl0 unwraps no packet", func() error {
		if link := a.Sh("ip link show tunl0 up"); link != "" {
			return fmt.Errorf("it is up: %s", link)
		}
		return nil
	})
	born := a.registeredPod()
	w.wantNoAddressTwice(b)
	w.podsReachEachOther()
	testkit.WaitWell(w.t, a.Node)
	w.keepTrying(born, vault)
	w.traffic.Open(c.pods[0].Host, echo(born.Addrs[0]))
	w.traffic.Open(born.Host, echo(b.pods[0].Addrs[1]))

	for _, n := range []*node{c, b} {
		n.takeOver()
		w.traffic.Check("the move of " + n.Name)
		w.route()
	}
	for _, n := range w.nodes {
		n.waitState("has nothing of Calico's", lacks(ofCalico...))
		testkit.WaitWell(w.t, n.Node)
	}
	w.traffic.Check("the end of Calico")
	last := c.registeredPod()
	w.podsReachEachOther()
	for _, addr := range a.Addrs { // unlike those from Calico's time, these have no NAT
		w.traffic.Open(last.Host, echo(addr))
	}
	w.traffic.Open(last.Host, echo(born.Addrs[1]))
	for _, addr := range slices.Concat(b.pods[0].Addrs, c.pods[0].Addrs) { // their sources must outlive Podway
		w.traffic.Open(b.Host, echo(addr))
	}

	// Neither Pod shows an address. One has it all the same, as while its image is pulled.
	a.createPod(&lab.Pod{Host: &lab.Host{Name: "lacks-a-volume"}}, "", nil)
	pulling := c.unreportedPod()
	for _, n := range w.nodes {
		n.returnInTwoHalves()
	}
	w.wantOnlyUsedGrants(slices.Concat(born.Addrs, last.Addrs, pulling.Addrs))
	w.reportAddrs(pulling)
	w.route()
	w.podsReachEachOther()
	lab.Eventually(w.t, "a node without Podway's pods lists none", func() error {
		if listed, found := b.object().Annotations["podway.github.io/returned"]; found {
			return fmt.Errorf("it lists %s", listed)
		}
		return nil
	})
}

// wantNoAddressTwice has Calico fail to issue the addresses that Podway has issued, and then start a pod elsewhere.
func (w *world) wantNoAddressTwice(onCalico *node) {
	seen := map[netip.Addr]bool{}
	for _, n := range w.nodes {
		for _, pod := range n.pods {
			for _, addr := range pod.Addrs {
				if seen[addr] || onCalico.allocate(addr, calicolab.Attribute{Owner: map[string]string{}}) {
					w.t.Errorf("%s was issued twice", addr)
				}
				seen[addr] = true
			}
		}
	}
	onCalico.calicoPod("", at(lab.Prefixes("10.244.201.0/24", "fd00:10:244:c9::/64")[:len(onCalico.Ranges)], 9))
}

// wantOnlyUsedGrants allows for each node's own address in its ranges.
func (w *world) wantOnlyUsedGrants(used []netip.Addr) {
	lab.Eventually(w.t, "Calico has its addresses back", func() error {
		var granted []netip.Addr
		for _, block := range w.blocks() {
			for addr, holder := range block.Holders() {
				if holder.Owner["type"] == "podway" && addr.As16()[15] != 1 {
					granted = append(granted, addr)
				}
			}
		}
		slices.SortFunc(granted, netip.Addr.Compare)
		if !slices.Equal(granted, slices.SortedFunc(slices.Values(used), netip.Addr.Compare)) {
			return fmt.Errorf("%d addresses are granted, and the pods use %v", len(granted), used)
		}
		return nil
	})
}

func thereAndBackFromCanal(w *world) {
	w.useCalico("canal")
	w.config.Networks = w.config.Networks[:1]
	a, b := w.addNode(w.Near), w.addNode(w.Far)
	w.addVaultPolicy(a.Name + "-pod1")
	for _, n := range w.nodes {
		n.registerCalico(nil)
		n.startFlannel()
		n.startFelix()
		n.calicoPod("", at(n.Ranges, 2))
	}
	vault := a.calicoPod("app: vault", at(a.Ranges, 3))
	a.forget(vault)
	w.keepTrying(b.pods[0], vault)
	w.keepTrying(vault, b.pods[0])
	for _, n := range w.nodes {
		w.openEveryKind(n)
	}
	for _, n := range w.nodes {
		n.takeOver()
		w.traffic.Check("the move of " + n.Name)
		n.registeredPod()
		w.podsReachEachOther()
	}
	for _, n := range w.nodes {
		n.waitState("has nothing of Canal's", lacks("cali", "flannel", "FLANNEL", "podway-canal"))
		testkit.WaitWell(w.t, n.Node)
	}
	w.traffic.Check("the end of Canal")
	for _, n := range w.nodes {
		n.returnInTwoHalves()
	}
	w.podsReachEachOther()
	lease := filepath.Join(a.flanneld.StateDir, "networks", "k8s-pod-network", a.pods[1].Addrs[0].String())
	if _, err := os.Stat(lease); err != nil {
		w.t.Errorf("host-local could issue the address of a pod that Podway started: %v", err)
	}
}

// The plan names each obstacle, and the daemon refuses too.
func calicoObstacles(w *world) {
	w.useCalico("calico")
	w.config.Networks = w.config.Networks[:1]
	w.addPools()
	w.addCalicoObject("hostendpoints", "HostEndpoint", "edge", "node: any, interfaceName: eth0")
	w.addCalicoObject("globalnetworkpolicies", "GlobalNetworkPolicy", "default.no-metadata", `order: 10,
		selector: all(), types: [Egress], egress: [{action: Deny, destination: {nets: [192.0.2.0/24]}},
		{action: Allow, protocol: ICMP}]`)
	n := w.addNode(w.Near)
	n.registerCalico(at(n.Ranges, 0))
	n.startFelix()
	n.calicoPod("", at(n.Ranges, 2))
	// This comes last, since Felix ends when a pool brings another tunnel.
	w.addCalicoObject("ippools", "IPPool", "old", "cidr: 172.21.0.0/16, ipipMode: Always")
	out, err := w.Router.Try(testkit.Bin("podwayctl"), "migrate", "--dry-run",
		"--kubeconfig", w.API.Kubeconfig(testkit.AdminToken))
	words := []string{
		"IPPool old gets the vxlanMode CrossSubnet", "HostEndpoints edge",
		"pool old leave the cluster with their own addresses", "kind: ClusterNetworkPolicy",
		"- 192.0.2.0/24", "Egress rule 2: the protocol ICMP has no equal",
		"ignores the annotation cni.projectcalico.org/ipAddrs", "Pod default/" + n.pods[0].Name,
	}
	if err == nil || !testkit.ContainsAll(strings.Join(strings.Fields(out), " "), words...) {
		w.t.Errorf("the dry run should fail, and say %q; it said\n%s", words, out)
	}
	w.startController()
	n.stopFelix()
	n.startDaemon()
	w.API.WaitEvent(n.Name, "IPPool old", "nothing has changed")
}
