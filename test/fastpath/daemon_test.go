package fastpath

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/internal/fastlab"
	"github.com/podway/podway/test/testkit"
)

func (w *world) restart(n *lab.Node, flags ...string) {
	w.t.Helper()
	_ = n.Daemon.Stop(syscall.SIGTERM)
	w.StartDaemon(n, flags...)
	n.WaitReady()
}

// programs lists the eBPF programs on all links of the first node.
func (w *world) programs() (ids []ebpf.ProgramID) {
	links, err := w.node.Netlink.LinkList()
	lab.Must(w.t, "listing links", err)
	for _, l := range links {
		ids = append(ids, fastlab.Programs(w.t, w.node, l.Attrs().Index)...)
	}
	return ids
}

func (w *world) openToAllPods() []flow {
	return w.open(lab.TCP, slices.Concat(w.local.Addrs, w.direct.Addrs, w.tunnelled.Addrs)...)
}

func TestFlowsStayOnTheFastPathWhileTheDaemonIsReplaced(t *testing.T) {
	w := newWorld(t, true)
	flows := w.openToAllPods()
	w.wantFast(flows...)
	old := w.programs()
	stillFast := func() {
		for _, f := range flows {
			if n := w.normalPackets(f, w.node); n > 0 {
				t.Fatalf("%s: %d packets took the normal path", f, n)
			}
		}
	}

	_ = w.node.Daemon.Stop(syscall.SIGKILL)
	stillFast()
	w.wantFast(w.openToAllPods()...)
	newcomer := w.open(lab.UDP, w.node.AddPod("newcomer").Addrs...) // no late ACK disturbs the count
	w.wantNormal(newcomer...)

	w.StartDaemon(w.node)
	lab.Eventually(t, "every program is new", func() error {
		stillFast()
		now := w.programs()
		if len(now) != len(old)+1 ||
			slices.ContainsFunc(now, func(id ebpf.ProgramID) bool { return slices.Contains(old, id) }) {
			return fmt.Errorf("the programs were %v and are %v", old, now)
		}
		return nil
	})
	stillFast()
	w.wantFast(newcomer...)
}

func TestTurningItOffRemovesItAndKeepsItsFlows(t *testing.T) {
	w := newWorld(t, true)
	flows := slices.Concat(w.openToAllPods(), w.open(lab.TCP, w.OutsideAddrs...))
	w.wantFast(flows...)
	for _, f := range flows {
		for range 400 { // further than any window that conntrack has seen
			lab.Must(t, f.String(), f.Exchange(lab.Patience))
		}
	}
	w.restart(w.node, "--fast-path=false")
	lab.Eventually(t, "nothing of it is left", func() error {
		if ids := w.programs(); len(ids) > 0 {
			return fmt.Errorf("the programs %v are attached", ids)
		}
		if strings.Contains(w.node.Sh("nft list tables"), owned.FastPathTable) {
			return errors.New("the table is there")
		}
		return nil
	})
	w.wantNormal(flows...)
}

func TestItReturnsAfterDamage(t *testing.T) {
	w := newWorld(t, true)
	w.wantFast(w.openToAllPods()...)
	for _, damage := range []string{"nft flush ruleset", "ip link del " + owned.Tunnel} {
		w.node.Sh(damage)
		w.wantFast(w.openToAllPods()...)
	}
}

func TestAPodsProgramIsAFilterUnlessTheChainNeedsThePlace(t *testing.T) {
	w := newWorld(t, true)
	qdiscs := func(pod *lab.Pod) string { return w.node.Sh("tc qdisc show dev " + w.veth(pod.Addrs[0])) }
	w.wantFast(w.open(lab.TCP, w.local.Addrs...)...)
	if filters := w.node.Sh("tc filter show ingress dev " + w.veth(w.local.Addrs[0])); !strings.Contains(filters,
		owned.PodProgram) {
		t.Errorf("the pod's filters are %q", filters)
	}

	var conflist map[string]any
	data, err := os.ReadFile(w.node.Conflist())
	lab.Must(t, "reading the conflist", errors.Join(err, json.Unmarshal(data, &conflist)))
	conflist["plugins"] = append(conflist["plugins"].([]any),
		map[string]any{"type": "bandwidth", "egressRate": 80e6, "egressBurst": 1e6})
	data, _ = json.Marshal(conflist)
	w.node.Run("install", "-t", w.node.BinDir, testkit.Bin("bandwidth"))
	_, err = atomicfile.Write(w.node.Conflist(), data, 0o644)
	lab.Must(t, "writing the conflist", err)
	if got := qdiscs(w.node.AddPod("limited")); !strings.Contains(got, "qdisc ingress") {
		t.Errorf("the chained plugin left the qdiscs %q", got)
	}
}
