//go:build bench

package balancer

import (
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func init() { needs = append(needs, testkit.Script("release", "test/upgrade/release")) }

// Each node holds more addresses than fit one beat, since only then do the releases' beats differ.
func TestTimesOfAnUpgradeAndARollback(t *testing.T) {
	const count, ranges = 90, "--load-balancer-cidr=192.168.1.100-192.168.1.199"
	site := lab.NewSite(t, lab.DualStack)
	for range 3 {
		site.AddNode(site.Near)
	}
	w, client := newWorld(t, site, true), lab.NewHost(t, "client")
	site.Near.Plug(client, "eth0", lab.Prefixes("192.168.1.50/24")...)
	var addrs []netip.Addr
	for i := range count {
		w.expose(fmt.Sprint("web", i), "", "")
		addrs = append(addrs, netip.AddrFrom4([4]byte{192, 168, 1, byte(100 + i)}))
	}
	w.startController(ranges)
	last, this := filepath.Join(testkit.Path("release"), "podwayd"), testkit.Bin("podwayd")
	start := func(n *lab.Node, podwayd string) {
		n.StartDaemon(podwayd, "--kubeconfig", w.API.DaemonKubeconfig(n.Name), ranges, "--service-proxy")
	}
	for _, n := range w.Nodes {
		start(n, last)
	}
	var before map[netip.Addr][]string
	lab.Eventually(t, "every address is answered", func() (err error) {
		before, err = testkit.AskARP(client, addrs...)
		if err == nil && len(before) != count {
			err = fmt.Errorf("%d are", len(before))
		}
		return err
	})
	time.Sleep(5 * time.Second)
	before, _ = testkit.AskARP(client, addrs...)

	// watch fails if a client is pointed at another node, or if the last round does not get one answer for each.
	var longest time.Duration
	watch := func(when string) {
		answered, began := map[netip.Addr]time.Time{}, time.Now()
		var answers map[netip.Addr][]string
		for time.Since(began) < 5*time.Second {
			answers, _ = testkit.AskARP(client, addrs...)
			for _, a := range addrs {
				for _, mac := range answers[a] {
					if mac != before[a][0] {
						t.Fatalf("%s, %s is at %v, and was at %v", when, a, answers[a], before[a])
					}
				}
				if len(answers[a]) > 0 || answered[a].IsZero() {
					answered[a] = time.Now()
				}
				longest = max(longest, time.Since(answered[a]))
			}
		}
		if !maps.EqualFunc(before, answers, func(_, now []string) bool { return len(now) == 1 }) {
			t.Errorf("%s the answers are %v", when, answers)
		}
	}
	for _, podwayd := range []string{this, last} {
		for _, n := range w.Nodes {
			lab.Must(t, "stopping the daemon", n.Daemon.Stop(syscall.SIGTERM))
			watch(fmt.Sprintf("before %s starts on %s", podwayd, n.Name))
			start(n, podwayd)
			watch(fmt.Sprintf("after %s has started on %s", podwayd, n.Name))
		}
	}
	report(t, "an ARP request goes unanswered in an upgrade and a rollback", []time.Duration{longest}, 3*time.Second)
}
