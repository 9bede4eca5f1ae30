package chaos

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
)

// longestHang ends a hang that holds up the round: ADD waits for a daemon that is frozen while it frees a lease.
// On a real node, kubelet's liveness probe ends such a daemon.
const longestHang = 30 * time.Second

// hang freezes a daemon until the round ends, or for longestHang.
func hang(_ *world, n *node) func() {
	return func() {
		n.process.Lock()
		defer n.process.Unlock()
		daemon := n.Daemon
		daemon.Signal(syscall.SIGSTOP)
		n.thaws = append(n.thaws, time.AfterFunc(longestHang, func() { daemon.Signal(syscall.SIGCONT) }))
	}
}

// cutOff drops one node's packets to the API server until the round ends.
func cutOff(w *world, n *node) func() {
	return func() { w.Router.Run("nft", fmt.Sprintf("add element inet cut nodes { %s }", n.Addrs[0])) }
}

func reboot(w *world, n *node) func() {
	if n == w.steady() {
		return nil
	}
	return func() {
		n.calls.Lock()
		defer n.calls.Unlock()
		n.process.Lock()
		defer n.process.Unlock()
		n.powerOff()
		n.powerOn()
	}
}

// powerOff silences the node, and ends its daemon, its pods, its kernel's state and its run folder.
func (n *node) powerOff() {
	_ = n.Daemon.Stop(syscall.SIGKILL)
	for _, p := range n.pods {
		if p.running.Load() {
			p.vanish()
		}
	}
	// A step fails if the round's damage got there first.
	_, _ = n.Try("sh", "-c", `ip -brief link | grep -o '^pw[^ @]*' | xargs -r -n 1 ip link delete
		for f in -4 -6; do ip $f route flush table all proto 112; ip $f rule flush protocol 112; done
		nft 'flush ruleset; table inet off { chain in { type filter hook prerouting priority 0; policy drop; }; }'`)
	_ = n.Netlink.ConntrackTableFlush(1)
	_ = os.RemoveAll(owned.RunDir(n.DataDir))
}

func (n *node) powerOn() {
	n.Run("nft", "flush ruleset")
	n.start()
}

// addHugeService makes a LoadBalancer with 3,000 endpoints, which stays until the round has been checked.
func addHugeService(w *world, _ *node) func() {
	if w.huge {
		return nil
	}
	w.huge = true
	return func() {
		w.API.Apply(loadBalancer("huge", hugeAddr, "Cluster", 80))
		for slice := range hugeSlices {
			var endpoints []string
			for i := range 1000 {
				endpoints = append(endpoints, fmt.Sprintf(`{addresses: ["10.200.%d.%d"]}`, 4*slice+i/250, 1+i%250))
			}
			w.API.Apply(endpointSlice("huge", slice, "IPv4", endpoints))
		}
	}
}

// changeServices changes the Services and their endpoints while the round's faults happen.
func changeServices(w *world, _ *node) func() {
	if w.changing {
		return nil
	}
	w.changing = true
	manifest := w.nextServices(w.nodes)
	return func() { w.API.Apply(manifest) }
}

// lastingFault stays on one node until the others serve without it.
type lastingFault struct {
	name string
	// begin returns what ends the fault, beside heal.
	begin  func(*world, *node) (end func())
	within time.Duration
}

var lastingFaults = []lastingFault{
	{"lasting hang", func(_ *world, n *node) func() {
		n.Daemon.Signal(syscall.SIGSTOP)
		return func() {}
	}, 15 * time.Second},
	{"lasting cut", func(w *world, n *node) func() { cutOff(w, n)(); return func() {} }, time.Minute},
	{"lasting power loss", func(_ *world, n *node) func() { n.powerOff(); return n.powerOn }, 35 * time.Second},
}

// checkLastingFault hits the LAN's node that may be killed, after giving it the LAN's addresses.
func (w *world) checkLastingFault(fault lastingFault) {
	victim := w.nodes[1]
	cordon := func(on bool) {
		w.API.Patch("/api/v1/nodes/"+w.steady().Name, fmt.Sprintf(`{"spec":{"unschedulable":%t}}`, on))
	}
	cordon(true)
	lab.Eventually(w.t, victim.Name+" holds "+webAddrs[0], func() error {
		answers, err := w.askLAN(webAddrs[0])
		if want := victim.Link("eth0").Attrs().HardwareAddr.String(); err == nil && strings.Join(answers, "") != want {
			err = fmt.Errorf("the answers are %v", answers)
		}
		return err
	})
	cordon(false)
	others := slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return n == victim })
	end := fault.begin(w, victim)
	w.API.Apply(w.nextServices(others))
	began := time.Now()
	lab.Within(w.t, fault.within+lab.Patience, "the others serve during a "+fault.name, func() error {
		return w.servedBy(others)
	})
	w.t.Logf("%s: the others served after %.1f s", fault.name, time.Since(began).Seconds())
	end()
	w.heal()
	lab.Eventually(w.t, "all is well after a "+fault.name, w.check)
	w.checkServices("after a " + fault.name)
}
