package flannel

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// flanneld v0.25 and v0.26 empty their chains as they stop, and the policy sidecar of flannel's chart leaves rules
// that drop every new connection. So podwayd starts beside both.
func besideAnOlderFlanneld(w *world) {
	w.config.Networks, w.config.Empties = w.config.Networks[:1], true
	n := w.flannelNodes(w.Near)[0]
	n.Run("iptables-nft", "-P", "FORWARD", "DROP")
	pod := n.flannelPod(nil)
	w.keepConnecting(pod.Host, echo(w.OutsideAddrs[0]))
	n.startDaemon()
	n.WaitReady()
	n.stopFlannel()
	w.traffic.Check("the end of flanneld")

	n.leaveSidecarsTable()
	n.giveBack()
	w.traffic.Check("a return with no flanneld")
}

// leaveSidecarsTable fails unless the daemon removes it.
func (n *node) leaveSidecarsTable() {
	n.Run("nft", "table inet kube-network-policies { chain c { type filter hook postrouting priority 95; }; }")
	n.waitState("has no table of the sidecar's", lacks("kube-network-policies"))
}

// keepConnecting makes one new connection after another.
func (w *world) keepConnecting(from *lab.Host, to netip.AddrPort) {
	connect := func() error {
		_, err := from.Reach(lab.TCP, to, lab.Patience/6)
		return err
	}
	lab.Eventually(w.t, "a pod gets out", connect)
	w.traffic.Add("new connections of "+from.Name, connect)
}

// The takeover runs with policy off, and the chains of k3s's policy controller are in legacy iptables.
func stalePolicyChains(w *world) {
	w.config.Networks = w.config.Networks[:1]
	nodes := w.flannelNodes(w.Near, w.Far)
	n, client := nodes[0], nodes[1].flannelPod(nil)
	vault := n.flannelPod(nil)
	w.isolate(vault)
	n.runPolicyController(vault)
	w.keepTrying(client, vault)
	n.stopFlannel()
	w.StartDaemon(n.Node, "--take-over=flannel", "--network-policy=dry-run")
	n.WaitReady()
	w.traffic.Check("a move that does not enforce")
	n.leaveSidecarsTable()

	_ = n.Daemon.Stop(syscall.SIGTERM)
	n.takeOver()
	n.waitState("has nothing of the policy controller's", lacks("KUBE-"))
	w.traffic.Check("the end of the policy controller's rules")
	rules := n.Run("iptables-legacy-save", "-c")
	if !strings.Contains(rules, "[7:77] -A INPUT -s 192.0.2.7/32 -j OTHER") {
		w.t.Errorf("another program's rule or its counters have changed:\n%s", rules)
	}
}

// runPolicyController leaves its rules in legacy iptables. PODWAY_LAB_KUBE_ROUTER names the real one, which k3s embeds.
func (n *node) runPolicyController(vault *lab.Pod) {
	defer n.Sh("iptables-legacy -N OTHER; iptables-legacy -A INPUT -s 192.0.2.7 -j OTHER -c 7 77")
	program := os.Getenv("PODWAY_LAB_KUBE_ROUTER")
	if program == "" {
		n.Sh(fmt.Sprintf(`ipset create KUBE-DST-A hash:ip; ipset add KUBE-DST-A %s
			iptables-legacy -N KUBE-ROUTER-FORWARD; iptables-legacy -I FORWARD -j KUBE-ROUTER-FORWARD
			iptables-legacy -A KUBE-ROUTER-FORWARD -m set --match-set KUBE-DST-A dst -j DROP`, vault.Addrs[0]))
		return
	}
	n.w.API.Patch(podsPath+"/"+vault.Name+"/status", fmt.Sprintf(`{"status": {"hostIP": %q}}`, n.Addrs[0]))
	cmd := exec.Command(program, "--run-firewall", "--run-router=false", "--run-service-proxy=false",
		"--enable-cni=false", "--health-port=0", "--hostname-override="+n.Name,
		"--kubeconfig="+n.w.API.Kubeconfig(testkit.AdminToken))
	legacy := *n.w
	legacy.config.Legacy = true
	cmd.Env = []string{"PATH=" + (&node{Node: n.Node, w: &legacy, flanneld: n.flanneld}).iptablesPath()}
	controller := n.Start(cmd)
	n.waitState("has the policy's chain", func(state string) bool { return strings.Contains(state, "KUBE-POD-FW-") })
	_ = controller.Stop(syscall.SIGKILL)
}
