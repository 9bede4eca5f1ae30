package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// world is the cluster, and what a container runtime would believe of it.
type world struct {
	*testkit.Cluster
	t      *testing.T
	random *rand.Rand
	nodes  []*node
	// ghosts are Nodes with no machine, which come and go.
	ghosts [8]ghost
	pods   int
	services
}

type ghost struct{ registered, busy bool }

func ghostRange(i int) netip.Prefix {
	return netip.MustParsePrefix(fmt.Sprintf("10.244.%d.0/24", 100+i))
}

type node struct {
	*lab.Node
	kubeconfig string
	pods       []*pod
	// calls lets GC run alone, as the CNI specification asks of a runtime.
	calls sync.RWMutex
	// process guards Daemon, and the timers that end its hangs.
	process sync.Mutex
	thaws   []*time.Timer
	full    atomic.Bool
}

type pod struct {
	*lab.Pod
	// busy says that an operation of this round has the pod.
	busy bool
	// running says that ADD succeeded and nothing has been done to end the pod.
	running atomic.Bool
	// owed says that the runtime still has to call DEL.
	owed     atomic.Bool
	hostPort uint16
}

func newWorld(t *testing.T, random *rand.Rand) *world {
	site := lab.NewThreeNodes(t, lab.DualStack)
	w := &world{t: t, random: random}
	for i, n := range site.Nodes {
		// A small range, so that addresses are reused, on a small disk.
		n.Ranges[0] = netip.MustParsePrefix(fmt.Sprintf("10.244.%d.0/27", i+1))
		lab.Must(t, "making a disk",
			errors.Join(os.Mkdir(n.DataDir, 0o755), unix.Mount("disk", n.DataDir, "tmpfs", 0, "size=4m")))
		t.Cleanup(func() { _ = unix.Unmount(n.DataDir, unix.MNT_DETACH) })
		w.nodes = append(w.nodes, &node{Node: n})
	}
	w.Cluster = testkit.NewCluster(t, site)
	w.startServices()
	for _, n := range w.nodes {
		n.kubeconfig = w.API.DaemonKubeconfig(n.Name)
		n.start()
	}
	w.heal()
	return w
}

// steady is the node whose daemon is never killed, so that a leak would show.
func (w *world) steady() *node { return w.nodes[0] }

func (n *node) start() {
	n.StartDaemon(testkit.Bin("podwayd"), "--kubeconfig", n.kubeconfig, "--service-proxy", balancerRanges,
		"--bgp-asn=64512", fmt.Sprintf("--bgp-peer=%s=65000", n.router()))
}

func (n *node) router() netip.Addr { return netip.PrefixFrom(n.Addrs[0], 24).Masked().Addr().Next() }

func (n *node) ballast() string { return filepath.Join(n.DataDir, "ballast") }

// heal ends the faults, and makes the calls that a runtime would repeat.
func (w *world) heal() {
	w.API.Process.Signal(syscall.SIGCONT)
	if w.API.Process.Exited() {
		w.API.Start()
	}
	w.Router.Run("nft", "flush set inet cut nodes")
	for i := range w.ghosts {
		w.ghosts[i].busy = false
	}
	for _, n := range w.nodes {
		for _, thaw := range n.thaws {
			thaw.Stop()
		}
		n.thaws = nil
		n.Daemon.Signal(syscall.SIGCONT)
		for _, p := range n.pods {
			p.busy = false
			if p.owed.Load() { // before the disk has room again
				lab.Must(w.t, "repeating DEL", p.Del())
			}
		}
		_ = os.Remove(n.ballast())
		n.full.Store(false)
		n.pods = slices.DeleteFunc(n.pods, func(p *pod) bool {
			if !p.running.Load() {
				p.Stop()
				p.Destroy()
			}
			return !p.running.Load()
		})
		n.WaitReady()
	}
}

// check holds the kernel and the store against the pods that run.
func (w *world) check() error {
	held := map[netip.Addr]string{}
	for _, n := range w.nodes {
		for _, p := range n.pods {
			for _, a := range p.Addrs {
				if held[a] != "" {
					w.t.Fatalf("%s and %s both hold %s", held[a], p.Name, a)
				}
				held[a] = p.Name
			}
			if err := p.Check(); err != nil {
				return fmt.Errorf("CHECK of %s: %w", p.Name, err)
			}
		}
		if err := errors.Join(n.checkCounts(), w.checkGhosts(n)); err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
	}
	return nil
}

func (n *node) checkCounts() error {
	state, err := n.Try("sh", "-ec",
		"ip -o link; ip route show proto 112; ip -6 route show proto 112; nft list table inet podway-pods")
	if err != nil {
		return err
	}
	links, routes := strings.Count(state, ": pwv"), strings.Count(state, " dev pwv")
	if links != len(n.pods) || routes != 2*len(n.pods) {
		return fmt.Errorf("%d pods run, and there are %d links and %d routes", len(n.pods), links, routes)
	}
	for _, port := range hostPortPattern.FindAllString(state, -1) {
		if !slices.ContainsFunc(n.pods, func(p *pod) bool { return fmt.Sprintf(" %d ", p.hostPort) == port }) {
			return fmt.Errorf("hostPort%sis no pod's", port)
		}
	}
	body, err := testkit.AskDaemon(n.Node, http.MethodGet, "/v1/status")
	var status struct{ Ranges []struct{ Used int } }
	err = errors.Join(err, json.Unmarshal(body, &status))
	if err == nil &&
		(len(status.Ranges) != 2 || status.Ranges[0].Used != len(n.pods) || status.Ranges[1].Used != len(n.pods)) {
		err = fmt.Errorf("%d pods run, and the leases are %+v", len(n.pods), status.Ranges)
	}
	return err
}

var hostPortPattern = regexp.MustCompile(` 2\d{4} `)

func (w *world) checkGhosts(n *node) error {
	for i, g := range w.ghosts {
		if routed := testkit.RouteLink(n.Host, ghostRange(i)) != ""; routed != g.registered {
			return fmt.Errorf("%s: routed is %v, and registered %v", ghostRange(i), routed, g.registered)
		}
	}
	return nil
}

// checkPromises tries the oldest and the newest pod of each node.
func (w *world) checkPromises() {
	var sample []*lab.Pod
	for _, n := range w.nodes {
		for i, p := range n.pods {
			if i == 0 || i == len(n.pods)-1 {
				sample = append(sample, p.Pod)
			}
			if p.hostPort != 0 {
				lab.Eventually(w.t, p.Name+"'s hostPort answers", func() error {
					_, err := w.Outside.Reach(lab.TCP, netip.AddrPortFrom(n.Addrs[0], p.hostPort), time.Second)
					return err
				})
			}
		}
	}
	testkit.WaitPromises(w.t, sample)
}
