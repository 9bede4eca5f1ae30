package hostfw

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Tool("nft"), testkit.Tool("iptables"),
		testkit.Script("firewalls", "test/hostfw/unpack"))
}

const (
	// brief is for a connection that is expected to fail.
	brief    = 300 * time.Millisecond
	hostPort = 8080
)

// world is three dual-stack nodes with a pod each. The first node has the
// firewall; the second is on its link, and the third is behind a router.
type world struct {
	*testkit.Cluster
	t    *testing.T
	node *lab.Node
	pods []*lab.Pod
	// env precedes every command, to find the firewall's programs.
	env string
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.DualStack))
	return &world{
		Cluster: c, t: t, node: c.Nodes[0],
		env: `iptables() { iptables-nft "$@"; }; ip6tables() { ip6tables-nft "$@"; }; `,
	}
}

// start waits for each node's config, since a daemon whose firewall cuts it off does not turn ready.
func (w *world) start() *world {
	for _, n := range w.Nodes {
		w.StartDaemon(n)
	}
	for _, n := range w.Nodes {
		n.WaitConflist()
	}
	w.pods = w.AddPods()
	return w
}

func (w *world) sh(script string) string {
	w.t.Helper()
	return w.node.Sh(w.env + script)
}

// both runs a script with $ipt set to each family's iptables.
func (w *world) both(script string) string {
	w.t.Helper()
	return w.sh("for ipt in iptables ip6tables; do " + script + "; done")
}

// wantOpen waits until all traffic passes, on the direct path too, and the daemon agrees.
func (w *world) wantOpen() {
	w.t.Helper()
	testkit.WaitRoutes(w.t, w.node.Host, "eth0", w.Nodes[1].Ranges...)
	testkit.WaitRoutes(w.t, w.Nodes[1].Host, "eth0", w.node.Ranges...)
	testkit.WaitPromises(w.t, w.pods)
	for _, addr := range w.OutsideAddrs {
		_, err := w.pods[0].Reach(lab.TCP, netip.AddrPortFrom(addr, lab.EchoPort), lab.Patience)
		lab.Must(w.t, "leaving the cluster", err)
	}
	testkit.WaitWell(w.t, w.node)
}

func (w *world) wantBlocked(from *lab.Host, to ...netip.Addr) {
	w.t.Helper()
	for _, addr := range to {
		if from.ReachUntranslated(addr, brief) == nil {
			w.t.Fatalf("%s reaches %s in spite of the firewall", from.Name, addr)
		}
	}
}

// obey waits for the one problem, which has all the words, and runs its command.
func (w *world) obey(words ...string) {
	w.t.Helper()
	status := testkit.WaitStatus(w.t, w.node, "reports "+strings.Join(words, ", "), func(s testkit.DaemonStatus) bool {
		return len(s.Problems) == 1 && s.Problems[0].Kind == "HostFirewallBlocks" &&
			testkit.ContainsAll(s.Problems[0].Message, words...)
	})
	message := status.Problems[0].Message
	w.t.Log(message)
	w.sh(message[strings.LastIndex(message, ": ")+2:])
}

// wantNoAlarm checks that the daemon has read the present rules and does not
// object. A table that does block shows when that reading has happened.
func (w *world) wantNoAlarm() {
	w.t.Helper()
	w.sh(`nft 'table inet canary { chain in { type filter hook input priority 500; udp dport 4789 drop; }; }'`)
	testkit.WaitProblem(w.t, w.node, `"canary"`)
	if problems := testkit.Status(w.t, w.node).Problems; len(problems) != 1 {
		w.t.Errorf("false alarm: %v", problems)
	}
	w.sh("nft delete table inet canary")
	testkit.WaitWell(w.t, w.node)
}
