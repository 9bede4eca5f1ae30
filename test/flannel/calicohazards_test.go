package flannel

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/testkit"
)

const globalPolicies = "globalnetworkpolicies"

// Canal has no controller, so the daemon itself looks for the policies that only Felix enforces.
func canalsOwnPolicies(w *world) {
	w.useCalico("canal")
	w.config.Networks = w.config.Networks[:1]
	n := w.addNode(w.Near)
	n.registerCalico(nil)
	n.startFlannel()
	n.startFelix()
	n.calicoPod("", at(n.Ranges, 2))
	addPolicy := func() { w.addCalicoObject(globalPolicies, "GlobalNetworkPolicy", "closed", "selector: all()") }
	addPolicy()
	n.stopFelix()
	n.startDaemon()
	w.API.WaitEvent(n.Name, "GlobalNetworkPolicy closed", "nothing has changed")
	n.waitState("has its pod under Felix's rules", lacks("pwv"))

	w.API.Delete(calicolab.API + globalPolicies)
	n.takeOver()
	addPolicy()
	_ = n.Daemon.Stop(syscall.SIGTERM)
	n.takeOver()
	testkit.WaitProblem(w.t, n.Node, "do not enforce", "GlobalNetworkPolicy closed")
}

// serveFelixHealth answers as a Felix that has not ended yet, and counts the requests.
func (n *node) serveFelixHealth() (asked *atomic.Int32, stop func() error) {
	var listener net.Listener
	lab.Must(n.w.t, "listening", n.Do(func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:9099")
		return err
	}))
	asked = &atomic.Int32{}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		_, _ = io.WriteString(w, "| FelixStartup | - | reporting live |")
	})}
	go func() { _ = server.Serve(listener) }()
	n.w.t.Cleanup(func() { _ = server.Close() })
	return asked, server.Close
}

// A block is malformed, Felix is slow to end, a tenant makes a policy of Calico's kind, the node's address changes, and
// on the way back Felix has written only its IPv4 rules.
func calicoHazards(w *world) {
	w.useCalico("calico")
	w.addPools()
	a := w.addNode(w.Near)
	w.addNode(w.Far)
	for i, n := range w.nodes {
		block := lab.Prefixes(fmt.Sprintf("10.244.%d.0/24", 200+i), fmt.Sprintf("fd00:10:244:c%d::/64", i))
		n.registerCalico(at(block, 0))
		n.startFelix()
		n.calicoPod("", at(block, 1))
	}
	w.addCalicoObject("ipamblocks", "IPAMBlock", "broken",
		"cidr: none, allocations: [], unallocated: [], attributes: [], strictAffinity: false")
	controller := w.startController()
	a.stopFelix()
	asked, endFelix := a.serveFelixHealth()
	a.startDaemon()
	lab.Eventually(w.t, "podwayd waits for Felix", func() error {
		if links := a.Sh("ip link"); strings.Contains(links, "pwv") {
			w.t.Fatalf("a link was renamed while Felix ran:\n%s", links)
		}
		if asked.Load() < 5 {
			return fmt.Errorf("it has asked %d times", asked.Load())
		}
		return nil
	})
	lab.Must(w.t, "ending Felix", endFelix())
	a.WaitReady()
	w.addCalicoObject(globalPolicies, "GlobalNetworkPolicy", "late", "selector: has(nothing)")

	a.changeAddress("192.168.1.250")
	lab.Eventually(w.t, "Calico's nodes know the new address", func() error {
		if now := a.object().Annotations[calicolab.Prefix+"IPv4Address"]; !strings.HasPrefix(now, "192.168.1.250/") {
			return fmt.Errorf("they have %s", now)
		}
		return nil
	})
	w.API.Delete(calicolab.API + "ipamblocks/broken") // the stand-in cannot read it
	w.route()
	w.podsReachEachOther()
	lab.Eventually(w.t, "the controller warns of the block and the policy", func() error {
		log := controller.Output()
		if !testkit.ContainsAll(log, "IPAMBlock broken is malformed", "do not enforce the GlobalNetworkPolicy late") {
			return fmt.Errorf("it said %s", log)
		}
		return nil
	})

	a.waitState("has none of Felix's rules", lacks("cali-"))
	a.giveBack()
	a.Sh("iptables-legacy -N cali-to-wl-dispatch")
	if out := a.giveBack(); !strings.Contains(out, "Half done") {
		w.t.Errorf("the pods left Podway's policy while Felix had no rules for IPv6: %s", out)
	}
}

// changeAddress gives a node on the near LAN another IPv4 address, and restarts its daemon.
func (n *node) changeAddress(addr string) {
	_ = n.Daemon.Stop(syscall.SIGTERM)
	n.Sh(fmt.Sprintf(`ip address delete %s/24 dev eth0; ip address add %s/24 dev eth0
		ip route replace default via 192.168.1.1`, n.Addrs[0], addr))
	n.Addrs[0] = netip.MustParseAddr(addr)
	n.w.API.Patch(n.path()+"/status", fmt.Sprintf(`{"status": {"addresses": [
		{"type": "InternalIP", "address": %q}, {"type": "InternalIP", "address": %q}]}}`, addr, n.Addrs[1]))
	n.startDaemon()
	n.WaitReady()
}
