package chaos

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/lab"
)

// kind is a sort of operation. prepare makes all random choices, one operation
// at a time, and returns what then runs beside the others; nil if it does not apply now.
type kind struct {
	name    string
	prepare func(*world, *node) func()
}

// A kind that is listed more often is chosen more often.
var kinds = []kind{
	{"ADD", add}, {"ADD", add}, {"ADD", add}, {"ADD", add}, {"ADD", add}, {"DEL", del}, {"DEL", del},
	{"ADD killed", killAdd}, {"DEL killed", killDel}, {"pod lost", losePod}, {"GC", collect},
	{"daemon killed", rarely(3, killDaemon)}, {"disk full", rarely(6, fillDisk)}, {"API outage", rarely(4, outage)},
	{"node churn", churn}, {"kernel damage", damage},
	{"daemon hung", rarely(4, hang)}, {"cut off from the API", rarely(4, cutOff)}, {"reboot", rarely(8, reboot)},
	{"huge Service", rarely(6, addHugeService)}, {"Service changed", rarely(2, changeServices)},
}

const maxPods = 16

func rarely(oneIn int, prepare func(*world, *node) func()) func(*world, *node) func() {
	return func(w *world, n *node) func() {
		if w.random.IntN(oneIn) != 0 {
			return nil
		}
		return prepare(w, n)
	}
}

func (w *world) newPod(n *node) *pod {
	if len(n.pods) >= maxPods {
		return nil
	}
	w.pods++
	p := &pod{Pod: n.NewPod(fmt.Sprint("pod", w.pods)), busy: true}
	if w.random.IntN(5) == 0 {
		p.hostPort = uint16(20000 + w.pods%10000)
		p.Runtime.CapabilityArgs = lab.HostPort(p.hostPort)
	}
	n.pods = append(n.pods, p)
	return p
}

// claim picks a pod that ran when the round began.
func (w *world) claim(n *node) *pod {
	if i := w.random.IntN(maxPods); i < len(n.pods) && !n.pods[i].busy {
		n.pods[i].busy = true
		return n.pods[i]
	}
	return nil
}

func (n *node) call(f func()) {
	n.calls.RLock()
	defer n.calls.RUnlock()
	f()
}

func add(w *world, n *node) func() {
	p := w.newPod(n)
	if p == nil {
		return nil
	}
	return func() {
		n.call(func() {
			err := p.Add()
			p.running.Store(err == nil)
			if err != nil && !n.full.Load() {
				w.t.Errorf("ADD of %s: %v", p.Name, err)
			}
		})
	}
}

func del(w *world, n *node) func() {
	p := w.claim(n)
	if p == nil {
		return nil
	}
	return func() {
		n.call(func() {
			p.running.Store(false)
			if err := p.Del(); err != nil {
				w.t.Errorf("DEL of %s: %v", p.Name, err)
			}
		})
	}
}

type verb func(context.Context, *libcni.CNIConfig, *libcni.NetworkConfigList) error

// kill makes a call whose plugin gets SIGKILL at a random moment. The runtime then owes a DEL.
func (w *world) kill(n *node, p *pod, call verb) func() {
	if p == nil {
		return nil
	}
	after := time.Duration(w.random.Int64N(int64(15 * time.Millisecond)))
	return func() {
		n.call(func() {
			p.running.Store(false)
			p.owed.Store(true)
			_ = n.CNI(func(ctx context.Context, cni *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
				ctx, cancel := context.WithTimeout(ctx, after)
				defer cancel()
				return call(ctx, cni, list)
			})
		})
	}
}

func killAdd(w *world, n *node) func() {
	p := w.newPod(n)
	return w.kill(n, p, func(ctx context.Context, cni *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
		_, err := cni.AddNetworkList(ctx, list, p.Runtime)
		return err
	})
}

func killDel(w *world, n *node) func() {
	p := w.claim(n)
	return w.kill(n, p, func(ctx context.Context, cni *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
		return cni.DelNetworkList(ctx, list, p.Runtime)
	})
}

// losePod ends a pod's namespace, and no DEL ever comes.
func losePod(w *world, n *node) func() {
	p := w.claim(n)
	if p == nil {
		return nil
	}
	return func() { n.call(p.vanish) }
}

func (p *pod) vanish() {
	p.running.Store(false)
	p.Stop()
	p.Destroy()
}

// collect lists every running pod but one, which GC has to remove.
func collect(w *world, n *node) func() {
	victim := w.claim(n)
	if victim == nil {
		return nil
	}
	return func() {
		n.calls.Lock()
		defer n.calls.Unlock()
		victim.running.Store(false)
		var valid libcni.GCArgs
		for _, p := range n.pods {
			if p.running.Load() {
				valid.ValidAttachments = append(valid.ValidAttachments, types.GCAttachment{
					ContainerID: p.Runtime.ContainerID, IfName: p.Runtime.IfName,
				})
			}
		}
		// With an empty cache libcni sends no DEL of its own.
		err := n.CNI(func(ctx context.Context, cni *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
			return libcni.NewCNIConfigWithCacheDir(cni.Path, "/nonexistent", nil).GCNetworkList(ctx, list, &valid)
		})
		if err != nil {
			w.t.Errorf("GC on %s: %v", n.Name, err)
		}
	}
}

func killDaemon(w *world, n *node) func() {
	if n == w.steady() {
		return nil
	}
	down := time.Duration(w.random.Int64N(int64(roundSpan)))
	return func() {
		n.process.Lock()
		defer n.process.Unlock()
		if n.Daemon.Exited() {
			w.t.Errorf("the daemon of %s ended by itself:\n%s", n.Name, n.Daemon.Output())
		}
		_ = n.Daemon.Stop(syscall.SIGKILL)
		time.Sleep(down)
		n.start()
	}
}

func fillDisk(_ *world, n *node) func() {
	return func() {
		n.full.Store(true)
		_ = os.WriteFile(n.ballast(), make([]byte, 5<<20), 0o600)
	}
}

// outage freezes the API server for a while. Calls to it wait meanwhile.
func outage(w *world, _ *node) func() {
	return func() {
		w.API.Process.Signal(syscall.SIGSTOP)
		time.Sleep(roundSpan)
		w.API.Process.Signal(syscall.SIGCONT)
	}
}

func churn(w *world, _ *node) func() {
	i := w.random.IntN(len(w.ghosts))
	g, name := &w.ghosts[i], fmt.Sprint("ghost", i)
	if g.busy {
		return nil
	}
	g.busy, g.registered = true, !g.registered
	if !g.registered {
		return func() { w.API.Delete("/api/v1/nodes/" + name) }
	}
	addr := netip.AddrFrom4([4]byte{192, 168, byte(1 + w.random.IntN(2)), byte(100 + w.random.IntN(6))})
	return func() { w.API.AddNode(name, []netip.Addr{addr}, []netip.Prefix{ghostRange(i)}) }
}

var damages = []string{
	"ip route flush proto 112", "ip -6 route flush proto 112", "ip rule flush protocol 112",
	"ip route flush table 11200", "nft flush ruleset",
	"ip link del pw-vxlan", "ip link set pw-vxlan down", "ip link set pw-vxlan address 02:00:00:00:00:01",
	"ip neigh flush dev pw-vxlan nud all",
}

func damage(w *world, n *node) func() {
	command := damages[w.random.IntN(len(damages))]
	return func() { _, _ = n.Try("sh", "-c", command) } // fails if another got there first
}
