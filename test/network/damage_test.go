package network

import (
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// damages are shell commands for node1, in which $POD is its pod's host link.
var damages = []struct{ name, command string }{
	{"a network manager drops foreign routes", "ip route flush proto 112; ip -6 route flush proto 112"},
	{"a peer's route is replaced", "ip route replace 10.244.3.0/24 via 192.168.1.1"},
	{"the table of peers is flushed", "ip route flush table 11200"},
	{"a stray route has Podway's protocol", "ip route add 10.99.0.0/24 via 192.168.1.1 proto 112"},
	{"the rules are dropped", "ip rule flush protocol 112; ip -6 rule flush protocol 112"},
	{"the uplink flaps", "ip link set eth0 down; ip link set eth0 up; ip route add default via 192.168.1.1; " +
		"ip addr add fd00:1::11/64 dev eth0 nodad; ip -6 route add default via fd00:1::1"},
	{"the tunnel is deleted", "ip link del pw-vxlan"},
	{"the tunnel is set down", "ip link set pw-vxlan down"},
	{"udev changes the tunnel's MAC", "ip link set pw-vxlan address 02:00:00:00:00:01"},
	{"the tunnel's MTU is changed", "ip link set pw-vxlan mtu 1300"},
	{"the tunnel's addresses are flushed", "ip addr flush dev pw-vxlan"},
	{"neighbours are flushed", "ip neigh flush dev pw-vxlan nud all"},
	{"a tunnel endpoint is changed", "bridge fdb replace 72:18:0a:f4:03:00 dev pw-vxlan dst 192.168.1.1"},
	{"a firewall reload flushes the ruleset", "nft flush ruleset"},
	{"a set is emptied", "nft flush set inet podway senders4"},
	{"a pod's route is deleted", "ip route del 10.244.1.2"},
	{"a pod's route is replaced", "ip route replace 10.244.1.2 dev eth0"},
	{"a pod's link is set down", "ip link set $POD down"},
	{"forwarding is turned off",
		"echo 0 > /proc/sys/net/ipv4/ip_forward; echo 0 > /proc/sys/net/ipv6/conf/all/forwarding"},
	{"the reverse path filter is made strict again", "echo 1 > /proc/sys/net/ipv4/conf/eth0/rp_filter"},
}

const hostPort = 8080

// patient is a node whose state is known to be right.
type patient struct {
	*testkit.Cluster
	node *lab.Node
	pods []*lab.Pod
	well string
}

func newPatient(t *testing.T) *patient {
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start()
	p := &patient{Cluster: c, node: c.Nodes[0]}
	pod := p.node.NewPod("pod1")
	pod.Runtime.CapabilityArgs = lab.HostPort(hostPort)
	lab.Must(t, "adding a pod", pod.Add())
	p.pods = []*lab.Pod{pod, c.Nodes[1].AddPod("pod2"), c.Nodes[2].AddPod("pod3")}
	waitDirect(t, c)
	testkit.WaitPromises(t, p.pods)
	restart(c, p.node) // a daemon that is ready has finished with the pod
	testkit.Status(t, p.node)
	p.well = p.state()
	return p
}

func (p *patient) damage(command string) {
	p.node.Sh("POD=$(ip -o link | grep -o 'pwv[0-9a-z]*'); " + command)
}

// state lists all that Podway keeps in the kernel, as sorted lines. It leaves
// out the fast path's table, which follows later and has tests of its own.
func (p *patient) state() string {
	out, _ := p.node.Try("sh", "-c", `for f in -4 -6; do ip $f route show table all proto 112; ip $f rule; done
		ip neigh show nud permanent; bridge fdb show dev pw-vxlan
		ip -br addr show pw-vxlan; ip -o link show pw-vxlan | cut -d: -f2-
		nft -s list table inet podway; nft -s list table inet podway-pods
		cd /proc/sys/net; grep . ipv4/ip_forward ipv6/conf/all/forwarding ipv4/conf/eth0/rp_filter`)
	lines := strings.Split(out, "\n")
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func (p *patient) mended() error {
	if diff := cmp.Diff(p.well, p.state()); diff != "" {
		return fmt.Errorf("the state differs:\n%s", diff)
	}
	return nil
}

func TestDamageIsUndone(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	for _, d := range damages {
		t.Run(d.name, func(t *testing.T) {
			before := testkit.Status(t, p.node).Counters.Writes
			p.damage(d.command)
			testkit.WaitStatus(t, p.node, "has written", func(s testkit.DaemonStatus) bool {
				return s.Counters.Writes > before
			})
			lab.Eventually(t, "it is mended", p.mended)
			testkit.WaitPromises(t, p.pods)
			wantSeen(t, p.pods[0].Host, echo(p.OutsideAddrs[0]), p.node.Addrs[0])
			wantSeen(t, p.Outside, netip.AddrPortFrom(p.node.Addrs[0], hostPort), p.OutsideAddrs[0])
		})
	}
	// The first backstop comes a minute after the start; each of these was an event's doing.
	if out := p.node.Daemon.Output(); strings.Contains(out, "backstop") {
		t.Errorf("some damage was found only by the resync:\n%s", out)
	}
}

func TestOwnWritesDoNotWakeTheDaemon(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	before := testkit.Status(t, p.node).Counters
	const rounds = 5
	for range rounds {
		p.damage("ip route del 10.244.3.0/24")
		lab.Eventually(t, "it is mended", p.mended)
	}
	testkit.WaitPromises(t, p.pods)
	if after := testkit.Status(t, p.node).Counters; after.Syncs-before.Syncs != rounds ||
		after.Writes-before.Writes != rounds {
		t.Errorf("%d deleted routes took the counters from %+v to %+v", rounds, before, after)
	}
}

func TestFightWithAnotherProgramIsReportedAndEnds(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	rival := p.node.Start(exec.Command("sh", "-c",
		"while :; do ip route del 10.244.3.0/24 2>/dev/null; sleep 0.02; done"))
	testkit.WaitProblem(t, p.node, "keeps undoing", "10.244.3.0/24")
	_ = rival.Stop(syscall.SIGKILL)
	lab.Eventually(t, "it is mended", p.mended)
	testkit.WaitWell(t, p.node)
}

func TestForeignRoutesAndRulesAreLeftAlone(t *testing.T) {
	t.Parallel()
	p := newPatient(t)
	p.damage("ip route add 10.244.77.0/24 via 192.168.1.1; ip rule add priority 1121 from 10.9.9.9 lookup 7; nft add " +
		"table inet theirs")
	restart(p.Cluster, p.node)
	if out := p.node.Sh("ip route; ip rule; nft list tables"); !testkit.ContainsAll(out, "10.244.77.0/24", "10.9.9.9",
		"theirs") {
		t.Errorf("something of another program's is gone:\n%s", out)
	}
}
