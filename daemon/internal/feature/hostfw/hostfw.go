// Package hostfw gets along with the machine's own firewall. It writes to one
// place only: accept rules for pod traffic, at the end of an iptables FORWARD
// chain whose policy is DROP. Whatever else blocks pods it reports, with the
// command that lets them through.
package hostfw

import (
	"context"
	"log/slog"
	"net/netip"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/host"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	Blocked      problem.Kind = "HostFirewallBlocks"
	AcceptFailed problem.Kind = "HostFirewallNotOpened"
)

const (
	gather = 100 * time.Millisecond
	// Legacy iptables announces no change.
	pollEvery = 5 * time.Second
	// After a diagnosis the next one rests for restFactor times the CPU time
	// it took, so that a ruleset that is large and busy costs a bounded share of a core.
	restFactor   = 100
	shortestRest = time.Second
	longestRest  = 30 * time.Second
)

// Node is what the firewall has to let through.
type Node struct {
	// Overlay is the tunnel or the WireGuard device, and may be zero.
	Underlay, Overlay host.Link
	// Port is the overlay's UDP port, or 0 if peers do not need it.
	Port uint16
	// Direct says that some peers' pod traffic may come on the underlay.
	Direct bool
	Self   Member
	// Peers are a few that stand for all.
	Peers []Member
	// PodRanges together hold every node's pod ranges.
	PodRanges []netip.Prefix
}

// Member is a node of the cluster.
type Member struct {
	Addrs []netip.Addr
	// Endpoint is its end of the overlay.
	Endpoint netip.Addr
	Ranges   []netip.Prefix
}

// Keeper follows the machine's firewall. Set its fields, then call Start.
type Keeper struct {
	Problems *problem.List
	// Repaired is told when the accept rules had to be written again.
	Repaired func(what string)
	// Delay is how long such a repair has to wait.
	Delay func() time.Duration

	filterChanged, anyChanged wake.Signal
	// hooksKnown says that no base chain has appeared since they were listed.
	hooksKnown atomic.Bool

	mu    sync.Mutex
	node  *Node
	retry *time.Timer
}

// Start runs the keeper until ctx ends. Nothing happens before the first Set.
func (k *Keeper) Start(ctx context.Context) {
	k.filterChanged, k.anyChanged = wake.New(), wake.New()
	k.retry = time.AfterFunc(pollEvery, k.filterChanged.Raise)
	k.retry.Stop()
	go k.keepAccepts(ctx)
	go k.keepDiagnosis(ctx)
}

// Notice takes what nft.Watch reports. It does not block.
func (k *Keeper) Notice(change nft.Change) {
	if change.Affects(filterTable) {
		k.filterChanged.Raise()
	}
	if !harmless(change.Table) {
		if change.BaseChain || change.Table == "" {
			k.hooksKnown.Store(false)
		}
		k.anyChanged.Raise()
	}
}

// harmless names the tables that drop only what the cluster asked them to.
func harmless(table string) bool {
	return slices.Contains([]string{
		owned.NodeTable, owned.PodsTable, owned.PolicyTable, owned.FastPathTable, "kube-proxy", "nat",
	}, table)
}

// Set describes the node. The accept rules are in place when it returns.
func (k *Keeper) Set(node Node) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !reflect.DeepEqual(k.node, &node) {
		k.node = &node
		k.accept()
		k.anyChanged.Raise()
	}
}

// accept needs mu.
func (k *Keeper) accept() (changed []string) {
	changed, err := applyAccepts(k.node)
	for _, chain := range changed {
		slog.Info("updated the accept rules for pods", "chain", chain)
	}
	if err == nil {
		k.Problems.Set("accept rules")
	} else {
		k.Problems.Set("accept rules", problem.New(AcceptFailed, "%v; trying again", err))
		k.retry.Reset(pollEvery)
	}
	return changed
}

func (k *Keeper) keepAccepts(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-k.filterChanged:
		}
		time.Sleep(gather + k.Delay())
		k.mu.Lock()
		if k.node != nil && ctx.Err() == nil {
			for _, chain := range k.accept() {
				k.Repaired(chain)
			}
		}
		k.mu.Unlock()
	}
}

func (k *Keeper) keepDiagnosis(ctx context.Context) {
	runtime.LockOSThread() // for threadTime
	defer runtime.UnlockOSThread()
	var d doctor
	for due := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-k.anyChanged:
			due = true
			time.Sleep(gather)
		case <-time.After(pollEvery):
		}
		if !due && !hasLegacy(nft.IPv4) && !hasLegacy(nft.IPv6) {
			continue
		}
		began := threadTime()
		if due = !k.examine(&d); due {
			time.Sleep(shortestRest)
			due = !k.examine(&d)
		}
		time.Sleep(min(max(restFactor*(threadTime()-began), shortestRest), longestRest))
	}
}

// examine reads the firewall once, and reports whether the problem list is now up to date.
func (k *Keeper) examine(d *doctor) (done bool) {
	k.mu.Lock()
	node := k.node
	k.mu.Unlock()
	if node == nil {
		return true
	}
	relist := !k.hooksKnown.Swap(true)
	problems, err := d.diagnose(node, relist, !k.Problems.Has("accept rules"))
	if err != nil {
		k.hooksKnown.Store(false)
		slog.Debug("reading the host's firewall", "error", err)
		return false
	}
	if !d.confirms(problems) {
		return false
	}
	k.Problems.Set("host firewall", problems...)
	return true
}

func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t)
	return time.Duration(t.Nano())
}
