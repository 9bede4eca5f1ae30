//go:build bench

package flannel

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
)

func init() {
	slowScenarios = append(slowScenarios, scenario{"CalicoToItsEnd", calicoAcrossKillsRebootsAndItsEnd},
		scenario{"CalicoHazards", calicoHazards}, scenario{"CalicoCrowded", calicoCrowded})
}

// Each of a node's 250 pods has borrowed its address from another block of its neighbour.
func calicoCrowded(w *world) {
	const pods = 250
	w.useCalico("calico")
	w.config.Networks = lab.Prefixes("172.20.0.0/16")
	w.addPools()
	a, b := w.addNode(w.Near), w.addNode(w.Far)
	for i, n := range w.nodes {
		n.registerCalico(at(lab.Prefixes(fmt.Sprintf("172.20.%d.0/24", pods+i)), 0))
		n.startFelix()
	}
	client := b.calicoPod("", at(lab.Prefixes("172.20.251.0/24"), 1))
	a.felixRuns, b.felixRuns = false, false // the stand-in would write all routes again for each pod
	for i := range pods {
		block := lab.Prefixes(fmt.Sprintf("172.20.%d.0/24", i))
		b.allocate(at(block, 0)[0], calicolab.Attribute{Owner: map[string]string{}})
		a.calicoPod("", at(block, byte(1+i%62)))
	}
	a.felixRuns, b.felixRuns = true, true
	w.route()
	for i := 0; i < pods; i += 25 {
		w.traffic.Open(client.Host, echo(a.pods[i].Addrs[0]))
	}
	w.startController()
	for _, n := range w.nodes {
		n.takeOver()
		n.waitState("has no link of Calico's pods", lacks("\ncali"))
		w.route()
		w.traffic.Check("the move of " + n.Name)
		w.t.Logf("its annotation has %d bytes", len(n.object().Annotations["podway.github.io/inherited"]))
	}
	for _, pod := range a.pods {
		w.traffic.Open(client.Host, echo(pod.Addrs[0]))
	}
	w.traffic.Check("the end of Calico")
}

// The podCIDRs are outside the pool. The daemon is killed on the way, a node reboots, one joins with each network,
// and Calico's objects and the flag go while its pods still run.
func calicoAcrossKillsRebootsAndItsEnd(w *world) {
	w.useCalico("calico")
	w.config.Networks = lab.Prefixes("172.20.0.0/16")
	w.addPools()
	a, b := w.addNode(w.Near), w.addNode(w.Far)
	w.addVaultPolicy(a.Name + "-pod1")
	for i, n := range w.nodes {
		block := lab.Prefixes(fmt.Sprintf("172.20.%d.0/24", i))
		n.registerCalico(at(block, 0))
		n.startFelix()
		n.calicoPod("", at(block, 1))
	}
	vault := a.calicoPod("app: vault", at(lab.Prefixes("172.20.0.0/24"), 2))
	a.forget(vault)
	w.keepTrying(b.pods[0], vault)
	w.keepTrying(vault, b.pods[0])
	w.traffic.Open(b.pods[0].Host, echo(a.pods[0].Addrs[0]))
	controller := w.startController()

	a.stopFelix()
	for _, moment := range []func(netlink.Link) bool{
		func(l netlink.Link) bool { return l.Attrs().Alias != "" },
		func(l netlink.Link) bool { return strings.HasPrefix(l.Attrs().Name, "pwv") },
		func(l netlink.Link) bool { return l.Attrs().Name == "pw-vxlan" },
	} {
		a.killAt(moment)
	}
	a.takeOver()
	w.traffic.Check("the kills")
	a.registeredPod()

	joined := w.addNode(w.Near)
	joined.felix = &calicolab.Felix{}
	joined.takeOver()
	joined.reboot()
	joined.takeOver()
	joined.registeredPod()
	w.podsReachEachOther()

	late, lateBlock := w.addNode(w.Near), lab.Prefixes("172.20.2.0/24")
	late.registerCalico(at(lateBlock, 0))
	late.startFelix()
	w.keepTrying(late.calicoPod("", at(lateBlock, 1)), vault)
	w.podsReachEachOther()
	late.takeOver()

	b.takeOver()
	b.waitState("has nothing of Calico's", lacks(ofCalico...))
	w.API.Delete(calicolab.API + "ipamblocks")
	w.API.Delete(calicolab.API + "ippools")
	_ = controller.Stop(syscall.SIGTERM)
	restart := func(n *node) {
		_ = n.Daemon.Stop(syscall.SIGTERM)
		w.StartDaemon(n.Node)
		n.WaitReady()
	}
	for _, n := range w.nodes {
		restart(n)
	}
	w.podsReachEachOther()
	w.traffic.Check("the end of the flag")

	lab.Must(w.t, "DEL of the last pod that Calico started there", b.pods[0].Del())
	b.Sh("conntrack -F 2>/dev/null")
	restart(b)
	a.waitState("has no route to the vacated block", lacks("172.20.1."))
}
