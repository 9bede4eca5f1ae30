package hostfw

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// A server's usual rules: a few ports, then REJECT.
// The one for the tunnel's port misses, since its packets are untracked.
const trailingReject = `$ipt -A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT
	$ipt -A INPUT -p ipv6-icmp -j ACCEPT; $ipt -A INPUT -i lo -j ACCEPT
	$ipt -A INPUT -p tcp -m state --state NEW -m multiport --dports 22,6443,30000:32767 -j ACCEPT
	$ipt -A INPUT -p tcp -i eth0 --syn --dport 7007 -j ACCEPT
	$ipt -A INPUT -p udp -m state --state NEW --dport 4789 -j ACCEPT
	$ipt -A INPUT -j REJECT; $ipt -A FORWARD -j REJECT`

const all = "blocks forwarded pod traffic and traffic from pods to this node and UDP port 4789 of pw-vxlan"

func (w *world) wantAllBlocked() {
	w.t.Helper()
	w.wantBlocked(w.pods[0].Host, w.pods[1].Addrs...)
	w.wantBlocked(w.pods[0].Host, w.node.Addrs...)
	w.wantBlocked(w.Nodes[2].Host, w.pods[0].Addrs...)
}

func TestTrailingRejectIsReportedWithItsCommand(t *testing.T) {
	t.Parallel()
	for _, backEnd := range []string{"nft", "legacy"} {
		t.Run(backEnd, func(t *testing.T) {
			w := newWorld(t)
			w.sh(strings.ReplaceAll("for ipt in iptables-X ip6tables-X; do ", "X", backEnd) + trailingReject + "\n" +
				kubeProxy + "; done")
			w.start().wantAllBlocked()
			w.obey("iptables "+all, "-I FORWARD 3 -s 10.244.0.0/22", "-I INPUT 8 -p udp --dport 4789")
			w.wantOpen()
		})
	}
}

func TestNftablesPolicyIsReportedWithItsCommand(t *testing.T) {
	w := newWorld(t).start()
	w.node.Run("nft", `table inet host {
		chain services { tcp dport { 22, 6443, 30000-32767 } accept; limit rate 1/second log; }
		chain input { type filter hook input priority 0; policy drop
			ct state vmap { established: accept, related: accept, invalid: drop }
			iif lo accept; meta l4proto ipv6-icmp accept; iifname vmap { eth0: jump services }
			ip saddr { 10.0.0.0/16, 172.16.0.0/12 } accept; }
		chain forward { type filter hook forward priority 0; policy drop; }
	}`)
	w.wantAllBlocked()
	w.obey(`nftables table inet "host" ` + all)
	w.wantOpen()

	// The rules were written for three nodes.
	late := w.AddNode(w.Far)
	lab.WriteClusterFile(t, w.File, w.Nodes, w.ServiceRanges())
	w.StartDaemon(late)
	late.WaitReady()
	w.pods = append(w.pods, late.AddPod("late"))
	w.wantBlocked(w.pods[3].Host, w.node.Addrs...)
	w.obey("10.244.0.0/21")
	w.wantOpen()
}

func TestWireGuardsPortIsReportedAndTheClusterCIDRIsUsed(t *testing.T) {
	w := newWorld(t)
	w.both("$ipt -A INPUT -p udp -j DROP; $ipt -A FORWARD -j DROP")
	w.StartDaemon(w.node, "--encryption=wireguard", "--cluster-cidr=10.244.0.0/16")
	testkit.WaitProblem(t, w.node, "UDP port 51871 of pw-wg", "iptables -I INPUT 1 -p udp --dport 51871 -j ACCEPT",
		"-s 10.244.0.0/16")
}

// Each of these lets the cluster's traffic pass, in a way that a careless reading would miss.
func TestRulesThatLetPodsPassRaiseNoAlarm(t *testing.T) {
	w := newWorld(t).start()
	w.node.Run("nft", "table inet sleeping { chain c { type filter hook forward priority 0; policy drop; }; }")
	w.node.Run("nft", "add table inet sleeping { flags dormant; }")
	w.node.Run("nft", `
	table inet sets {
		set pods4 { type ipv4_addr; flags interval; elements = { 10.244.0.0/16 }; }
		set pairs { type ipv6_addr . ipv6_addr; flags interval
		elements = { fd00::/16 . 2000::/3, fd00::/16 . fd00::/16, 2000::/3 . fd00::/16 }; }
		chain c { type filter hook forward priority 0; policy drop
			ip saddr @pods4 accept; ip daddr @pods4 accept; ip6 saddr . ip6 daddr @pairs accept; }
	}
	table inet marks {
		chain early { type filter hook prerouting priority 0; meta mark set meta mark | 0x100000; }
		chain c { type filter hook forward priority 0; meta mark & 0x100000 == 0 drop; }
	}
	table inet unknown {
		chain c { type filter hook input priority 0; policy drop; meta length > 1 accept; }
		chain d { type filter hook input priority 0; limit rate over 1000000/second drop; }
	}
	table inet maps { chain c { type filter hook input priority 0; policy drop;
		iifname vmap { eth9: drop, *: accept }; }; }`)
	w.sh(`for ipt in iptables ip6tables iptables-legacy ip6tables-legacy; do
		$ipt -N GUARD; $ipt -A GUARD -m addrtype --dst-type LOCAL -j RETURN; $ipt -A GUARD -j DROP
		$ipt -A INPUT -p ipv6-icmp -j ACCEPT; $ipt -A INPUT -g GUARD; $ipt -A INPUT -j DROP
		$ipt -A FORWARD -p tcp -m multiport ! --dports 1:65535 -j DROP
		$ipt -A FORWARD -m length --length 1:65535 -j ACCEPT; $ipt -A FORWARD -j DROP
	done`)
	w.wantOpen()
	w.wantNoAlarm()
}

func TestTheStagesOfAReloadAreNotReported(t *testing.T) {
	const stages, betweenReadings = 15, time.Second
	w := newWorld(t).start()
	name := func(stage int) string { return fmt.Sprintf("stage%02d", stage) }
	var fleeting []string
	var began time.Time
	for stage := range stages {
		rules := "table inet " + name(stage) + " { chain c { type filter hook forward priority 0; policy drop; }; }"
		if stage > 0 {
			rules += "; delete table inet " + name(stage-1)
		}
		before := time.Now()
		w.node.Run("nft", rules)
		if time.Since(began) < betweenReadings {
			fleeting = append(fleeting, name(stage-1))
		}
		began = before
		time.Sleep(betweenReadings / 5)
	}
	testkit.WaitProblem(t, w.node, name(stages-1))
	for _, table := range fleeting {
		if strings.Contains(w.node.Daemon.Output(), table) {
			t.Errorf("the daemon reported table %s, which was there for a moment", table)
		}
	}
}

func TestAnOddNameStaysOutOfCommands(t *testing.T) {
	w := newWorld(t).start()
	w.node.Run("nft", "-j", `{"nftables": [{"add": {"table": {"family": "ip", "name": "a; reboot"}}},
		{"add": {"chain": {"family": "ip", "table": "a; reboot", "name": "c",
			"type": "filter", "hook": "forward", "prio": 0, "policy": "drop"}}}]}`)
	testkit.WaitProblem(t, w.node, `nftables table ip "a; reboot" blocks forwarded pod traffic; accept it there`)
}
