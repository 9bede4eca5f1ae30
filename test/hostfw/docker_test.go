package hostfw

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// The shape of the filter rules of Docker, and of kube-proxy in iptables mode.
const (
	docker = `$ipt -P FORWARD DROP; $ipt -N DOCKER; $ipt -N DOCKER-USER; $ipt -N DOCKER-ISOLATION
		$ipt -A DOCKER-USER -j RETURN; $ipt -A DOCKER-ISOLATION -i docker0 -o br-1 -j DROP
		$ipt -A DOCKER ! -i docker0 -o docker0 -j DROP
		$ipt -A FORWARD -j DOCKER-USER; $ipt -A FORWARD -j DOCKER-ISOLATION
		$ipt -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
		$ipt -A FORWARD -o docker0 -j DOCKER; $ipt -A FORWARD -i docker0 ! -o docker0 -j ACCEPT`
	kubeProxy = `$ipt -N KUBE-FORWARD; $ipt -N KUBE-SERVICES; $ipt -I FORWARD -j KUBE-FORWARD
		for chain in INPUT FORWARD; do $ipt -I $chain -m conntrack --ctstate NEW -j KUBE-SERVICES; done
		$ipt -A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP
		$ipt -A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
		$ipt -A KUBE-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
		$ipt -A KUBE-SERVICES -p tcp -m addrtype --dst-type LOCAL --dport 30080 -j REJECT`
)

const acceptsPerFamily = 6

func (w *world) accepts() []string {
	return slices.DeleteFunc(strings.Split(w.both("$ipt -S FORWARD"), "\n"), func(line string) bool {
		return !strings.Contains(line, "podway: ")
	})
}

func (w *world) waitAccepts(want []string) {
	w.t.Helper()
	lab.Eventually(w.t, fmt.Sprint("there are ", len(want), " accept rules"), func() error {
		if got := w.accepts(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("they are %q", got)
		}
		return nil
	})
}

func (w *world) restart(flags ...string) {
	_ = w.node.Daemon.Stop(syscall.SIGKILL)
	w.StartDaemon(w.node, flags...)
	w.node.WaitReady()
}

func TestPodsPassDockersDropPolicyAndNothingElseDoes(t *testing.T) {
	w := newWorld(t)
	w.both(docker)
	w.StartDaemon(w.node)
	w.node.WaitReady()
	w.node.Daemon.Signal(syscall.SIGSTOP)
	if rules := w.accepts(); len(rules) != 2*acceptsPerFamily {
		t.Fatalf("the node is ready with the rules %q", rules)
	}
	_ = w.node.Daemon.Stop(syscall.SIGKILL)
	w.start().wantOpen()

	// What kube-proxy does for a NodePort whose pod is on another node.
	for i, pod := range w.pods[1:] {
		w.sh(fmt.Sprintf("iptables -t nat -A PREROUTING -p tcp --dport %d -j DNAT --to %s:%d",
			hostPort+i, pod.Addrs[0], lab.EchoPort))
		w.sh("iptables -t nat -A POSTROUTING -m conntrack --ctstate DNAT -j MASQUERADE")
		_, err := w.Outside.Reach(lab.TCP, netip.AddrPortFrom(w.node.Addrs[0], uint16(hostPort+i)), lab.Patience/4)
		lab.Must(t, "using a NodePort", err)
	}

	stranger := lab.NewHost(t, "stranger")
	lab.Cable(w.node.Host, "eth1", stranger, "eth0")
	w.node.AddAddr("eth1", netip.MustParsePrefix("172.30.0.1/24"))
	stranger.AddAddr("eth0", netip.MustParsePrefix("172.30.0.2/24"))
	stranger.Gateways(netip.MustParseAddr("172.30.0.1"))
	w.Router.Route(netip.MustParsePrefix("172.30.0.0/24"), w.node.Addrs[0])
	w.wantBlocked(stranger, w.OutsideAddrs[0])
	w.both(kubeProxy)
	w.wantNoAlarm()

	w.both("$ipt -P FORWARD ACCEPT")
	w.waitAccepts(nil)
	lab.Must(t, "forwarding with no DROP", stranger.ReachUntranslated(w.OutsideAddrs[0], lab.Patience/4))
}

func TestAcceptRulesComeBackOnceAndSurviveARestore(t *testing.T) {
	w := newWorld(t)
	w.both(docker)
	w.start().wantOpen()
	rules := w.accepts()
	for _, damage := range []string{
		"$ipt -F FORWARD",
		"$ipt -D FORWARD 3",
		"$ipt-nft-save -t filter | grep -e podway -e '^[*C]' | $ipt-nft-restore --noflush", // doubles them
		"nft flush ruleset; iptables -P FORWARD DROP; ip6tables -P FORWARD DROP",
		"$ipt-nft-save -t filter | $ipt-nft-restore",
	} {
		w.both(damage)
		w.waitAccepts(rules)
	}
	w.wantOpen()

	// Handles change with every write. These rules are iptables-restore's own.
	list := func() string { return w.sh("nft -sa list table ip filter; nft -sa list table ip6 filter") }
	before := list()
	w.restart()
	if w.wantNoAlarm(); list() != before || strings.Contains(w.node.Daemon.Output(), "accept rules") {
		t.Errorf("a restart wrote rules: %s became %s", before, list())
	}

	_ = w.node.Daemon.Stop(syscall.SIGTERM)
	w.both("$ipt -A FORWARD -i docker0 -m comment --comment podway -j ACCEPT")
	lab.Must(t, "deleting a pod", w.pods[0].Del())
	w.node.Run(testkit.Bin("podwayctl"), "uninstall", "--data-dir", w.node.DataDir, "--cni-conf-dir", w.node.ConfDir,
		"--cni-bin-dir", w.node.BinDir)
	if left := w.both("$ipt -S FORWARD"); len(w.accepts()) > 0 || strings.Count(left, "docker0") != 2 {
		t.Errorf("uninstalling left %s", left)
	}
}

func TestLegacyDropPolicyIsReportedWithItsCommand(t *testing.T) {
	w := newWorld(t).start()
	w.wantOpen()
	w.wantNoAlarm()
	if tables := w.sh("cat /proc/net/ip_tables_names /proc/net/ip6_tables_names 2>/dev/null || true"); tables != "" {
		t.Errorf("the daemon made the legacy tables %q", tables)
	}
	w.sh("for ipt in iptables-legacy ip6tables-legacy; do " + docker + "\n" + kubeProxy + "; done")
	w.wantBlocked(w.pods[0].Host, w.pods[1].Addrs...)
	w.obey("legacy iptables blocks forwarded pod traffic;",
		"iptables-legacy -A FORWARD -s 10.244.0.0/22", "ip6tables-legacy -A FORWARD -d")
	w.wantOpen()
}
