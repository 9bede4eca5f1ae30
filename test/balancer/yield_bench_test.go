//go:build bench

package balancer

import (
	"fmt"
	"io"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// newLANWithBGP has Podway's own proxy, and announces its addresses both ways.
func newLANWithBGP(t *testing.T) (*lan, bird) {
	l := newLAN(t, true)
	neighbours := map[string]string{}
	for _, n := range l.Nodes {
		neighbours[n.Name] = fmt.Sprintf("neighbor %s as 64512", n.Addrs[0])
	}
	b := startBird(t, l.Router, neighbours)
	l.flags = append(l.flags, "--bgp-asn=64512", "--bgp-peer=192.168.1.1=65000")
	l.restartAll(l.flags)
	b.waitVia(web4+"/32", "node1", "node2", "node3")
	return l, b
}

// answers returns the MAC in each answer to one ARP request.
func (l *lan) answers(addr string) []string {
	a := netip.MustParseAddr(addr)
	answers, err := testkit.AskARP(l.client, a)
	lab.Must(l.t, "asking for "+addr, err)
	return answers[a]
}

// breakProxy puts a table in the proxy's place that only another process may change.
func breakProxy(t *testing.T, n *lab.Node) (mend func()) {
	cmd := exec.Command("nft", "-i")
	input, err := cmd.StdinPipe()
	lab.Must(t, "opening a pipe", err)
	owner := n.Start(cmd)
	_, err = io.WriteString(input, fmt.Sprintf("delete table inet %s; add table inet %[1]s { flags owner; }\n",
		owned.ServicesTable))
	lab.Must(t, "taking the table", err)
	return func() { _ = owner.Stop(syscall.SIGKILL) }
}

func TestTimesOfYielding(t *testing.T) {
	l, b := newLANWithBGP(t)
	for _, c := range []struct {
		what     string
		fault    func(*lab.Node) (mend func())
		lan, bgp time.Duration
	}{
		{"is cordoned", func(n *lab.Node) func() {
			l.cordon(n, true)
			return func() { l.cordon(n, false) }
		}, 3 * time.Second, 3 * time.Second},
		{"hangs", func(n *lab.Node) func() {
			n.Daemon.Signal(syscall.SIGSTOP)
			return func() { n.Daemon.Signal(syscall.SIGCONT) }
		}, 15 * time.Second, 15 * time.Second},
		{"cannot write its Service rules", func(n *lab.Node) func() { return breakProxy(t, n) },
			15 * time.Second, 15 * time.Second},
		{"loses the API server", func(n *lab.Node) func() { return l.cutFromAPI(n) }, time.Minute, time.Minute},
		{"reboots with no drain", func(n *lab.Node) func() {
			lab.Must(t, "stopping the daemon", n.Daemon.Stop(syscall.SIGTERM))
			l.unplug(n)
			return func() {}
		}, 3 * time.Second, 30*time.Second + time.Second/2}, // the router's timer, and this test's polling
	} {
		holder := l.holder(web4, l.Nodes, nil)
		l.waitPointsAt(web4, holder)
		mac := holder.Link("eth0").Attrs().HardwareAddr.String()
		mend, began := c.fault(holder), time.Now()
		var onLAN, byBGP time.Duration
		for (onLAN == 0 || byBGP == 0) && time.Since(began) < 2*time.Minute {
			if answers := l.answers(web4); onLAN == 0 && len(answers) == 1 && answers[0] != mac {
				onLAN = time.Since(began)
			}
			if byBGP == 0 && !strings.Contains(b.Ask("show route "+web4+"/32"), holder.Name) {
				byBGP = time.Since(began)
			}
		}
		if onLAN == 0 || byBGP == 0 {
			t.Fatalf("a holder that %s has yielded after %s on the LAN, and %s by BGP", c.what, onLAN, byBGP)
		}
		report(t, "the holder "+c.what+", until a client is pointed elsewhere", []time.Duration{onLAN}, c.lan)
		report(t, "the holder "+c.what+", until the router has dropped it", []time.Duration{byBGP}, c.bgp)
		waitServed(t, l.client, web4)
		mend()
		if !holder.Daemon.Exited() {
			lab.Within(t, time.Minute, "it is back", func() error {
				if !strings.Contains(b.Ask("show route "+web4+"/32"), holder.Name) {
					return fmt.Errorf("the router has no route from %s", holder.Name)
				}
				return nil
			})
		}
	}
}

func TestTimesOfAnOutageThatAllNodesShare(t *testing.T) {
	l, b := newLANWithBGP(t)
	holder := l.holder(web4, l.Nodes, nil)
	l.waitPointsAt(web4, holder)
	mac := holder.Link("eth0").Attrs().HardwareAddr.String()
	unmoved := func(d time.Duration, when string) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
			answers, routes := l.answers(web4), b.Ask("show route all "+web4+"/32")
			moved := slices.ContainsFunc(answers, func(answer string) bool { return answer != mac })
			if moved || strings.Count(routes, "as_path: 64512\n") != len(l.Nodes) {
				t.Fatalf("%s the client is told %v, and the router has %s", when, answers, routes)
			}
		}
		l.client.Run("ip", "neigh", "flush", "all")
		waitServed(t, l.client, web4)
	}
	mend := l.cutFromAPI(l.Nodes...)
	unmoved(55*time.Second, "with no API server")
	l.restartAll(l.flags)
	unmoved(45*time.Second, "after all daemons have restarted")
	mend()
	unmoved(45*time.Second, "when the API server is back")
}

func TestTimesAtRestWith2000Services(t *testing.T) {
	const count, measured = 2000, time.Minute
	site := lab.NewSite(t, lab.DualStack)
	for i := range 3 {
		n := site.AddNode(site.Near)
		n.AddAddr("eth0", lab.Prefixes(fmt.Sprintf("172.20.0.%d/16", 11+i))[0])
	}
	w := newWorld(t, site, true)
	const ranges = "--load-balancer-cidr=172.20.16.0/20,fd00:1::1:0/112"
	for i := range count {
		w.expose(fmt.Sprint("web", i), "", "ipFamilyPolicy: RequireDualStack, allocateLoadBalancerNodePorts: false")
	}
	w.startController(ranges)
	w.Start(ranges, "--service-proxy")
	lab.Within(t, 3*time.Minute, "every address has a holder", func() error {
		body, _ := testkit.AskDaemon(w.Nodes[0], "GET", "/v1/status")
		if held := strings.Count(string(body), `"holder":`); held != 2*count {
			time.Sleep(time.Second)
			return fmt.Errorf("%d have", held)
		}
		return nil
	})
	time.Sleep(15 * time.Second) // for a new holder's quick repeats
	listener := lab.NewHost(t, "listener")
	site.Near.Plug(listener, "eth0")
	capture := testkit.StartCapture(t, listener)
	var before, shares []float64
	for _, n := range w.Nodes {
		before = append(before, testkit.UsageOf(t, n.Daemon).CPU.Seconds())
	}
	time.Sleep(measured) // so that the full pass of each minute is in it
	for i, n := range w.Nodes {
		shares = append(shares, 100*(testkit.UsageOf(t, n.Daemon).CPU.Seconds()-before[i])/measured.Seconds())
	}
	frames := float64(capture.Count(func(testkit.Frame) bool { return true })) / measured.Seconds()
	fmt.Printf("at rest: %.2f percent of a core on each node, and %.1f frames a second; targets 1 and 50\n",
		shares, frames)
	if slices.Max(shares) >= 1 || frames >= 50 {
		t.Error("a target is missed")
	}
}
