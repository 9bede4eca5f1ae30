package flannel

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/containernetworking/cni/libcni"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

var limited = map[string]any{"bandwidth": map[string]int{
	"ingressRate": 80_000_000, "ingressBurst": 8_000_000, "egressRate": 160_000_000, "egressBurst": 8_000_000,
}}

func thereAndBackOverVXLAN(w *world) {
	nodes := w.flannelNodes(w.Near, w.Near, w.Far)
	first := nodes[0]
	for _, n := range nodes {
		n.flannelPod(lab.HostPort(8080))
	}
	shaped, doomed := first.flannelPod(limited), first.flannelPod(lab.HostPort(8081))
	first.flannelPod(nil)
	first.nodePort(30001, first.pods[0])
	first.nodePort(30002, nodes[1].pods[0])
	first.nodePort(30003, nodes[2].pods[0])
	for _, port := range []uint16{8080, 30001, 30002, 30003} {
		w.openPort(first, port)
	}
	for _, n := range nodes {
		w.openEveryKind(n)
	}
	w.traffic.Open(first.pods[0].Host, echo(shaped.Addrs[0]))
	w.write(first.conflist(), first.flanneld.Conflist(`{"type": "bandwidth", "capabilities": {"bandwidth": true}}`,
		`{"type": "tuning"}`))
	w.write(filepath.Join(first.BinDir, "tuning"), "#!/bin/sh\nexec "+testkit.Bin("tuning"))
	original, _ := os.ReadFile(first.conflist())

	first.takeOver()
	w.traffic.Check("the first node's move")
	adoptedInEveryRespect(w, first, shaped, doomed)
	born := first.podwayPod(lab.HostPort(8082))
	w.podsReachEachOther()
	testkit.WaitWell(w.t, first.Node)

	for _, n := range nodes[1:] {
		n.takeOver()
		w.traffic.Check("the move of " + n.Name)
	}
	for _, n := range nodes {
		n.waitState("has nothing of flannel's",
			lacks("flannel.1", "flannel-v6", "cni0", "FLANNEL", "CNI-", "podway-flannel"))
		testkit.WaitWell(w.t, n.Node)
	}
	w.traffic.Check("the end of flannel")
	testkit.WaitPromises(w.t, []*lab.Pod{first.pods[0], born, nodes[1].pods[0], nodes[2].pods[0]})
	for _, n := range nodes {
		w.openEveryKind(n)
	}
	w.openPort(first, 8082)
	w.openPort(first, 30003)

	for _, n := range nodes {
		n.giveBack()
		w.traffic.Check("the return of " + n.Name)
		n.waitState("has nothing of Podway's", lacks("pwv", "pwi", "pw-", "podway", "proto 112"))
		if n == first { // all works before flanneld has started
			w.podsReachEachOther()
			w.traffic.Open(born.Host, echo(w.OutsideAddrs[0]))
		}
		n.startFlannel()
	}
	w.traffic.Check("the start of flanneld")
	if restored, _ := os.ReadFile(first.conflist()); string(restored) != string(original) {
		w.t.Errorf("flannel's config came back as %s", restored)
	}
	flannelsAgain(w, first, shaped, born)
}

func adoptedInEveryRespect(w *world, n *node, shaped, doomed *lab.Pod) {
	n.waitState("has no bridge", lacks("cni0", "veth", "bwp", "CNI-DN"))
	if _, err := os.Stat(n.conflist()); err == nil {
		w.t.Error("flannel's config is still in place")
	}
	own, _ := os.ReadFile(n.Conflist())
	if !strings.Contains(string(own), "tuning") || strings.Contains(string(own), "portmap") {
		w.t.Errorf("Podway's config should chain tuning alone: %s", own)
	}
	leases := n.Run(testkit.Bin("podwayctl"), "leases", "--data-dir", n.DataDir)
	for _, pod := range n.pods {
		if !testkit.ContainsAll(leases, "default/"+pod.Name, pod.Addrs[0].String(), pod.Addrs[1].String()) {
			w.t.Errorf("%s is not in\n%s", pod.Name, leases)
		}
		lab.Must(w.t, "CHECK of "+pod.Name, n.CNI(
			func(ctx context.Context, cni *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
				list.Plugins = list.Plugins[:1] // tuning needs the result of an ADD
				return cni.CheckNetworkList(ctx, list, pod.Runtime)
			}))
	}
	n.waitCachedUnder("podway", n.pods...)
	n.checkWithForeignResult(doomed)
	wantLimits(w, n)
	testkit.WaitStatus(w.t, n.Node, "has settled its fast path", func(s testkit.DaemonStatus) bool {
		return s.FastPath.State != "off"
	})

	// The source check.
	lab.Must(w.t, "reaching the gateway", doomed.ReachUntranslated(n.Addrs[0], lab.Patience/4))
	forged := n.Ranges[0].Addr().As4()
	forged[3] = 200
	doomed.AddAddr("eth0", netip.PrefixFrom(netip.AddrFrom4(forged), 32))
	doomed.Run("ip", "route", "add", shaped.Addrs[0].String(), "via", n.Ranges[0].Addr().Next().String(), "src",
		netip.AddrFrom4(forged).String())
	if _, err := doomed.Reach(lab.UDP, echo(shaped.Addrs[0]), 300*time.Millisecond); err == nil {
		w.t.Error("a forged source passed")
	}
	rules := n.Run("nft", "list", "chain", "inet", "podway-pods", "source-check")
	if strings.Count(rules, "packets 0") > 1 {
		w.t.Errorf("the source check dropped nothing:\n%s", rules)
	}

	w.wantPort(n, 8081, true)
	lab.Must(w.t, "DEL", doomed.Del())
	n.forget(doomed)
	lab.Eventually(w.t, "host-local has only the leases of the pods that run", func() error {
		if leases, _ := filepath.Glob(filepath.Join(n.leaseDir(), "10.*")); len(leases) != len(n.pods) {
			return fmt.Errorf("it has %v", leases)
		}
		return nil
	})
	w.wantPort(n, 8081, false)

	// A pod that ignores all advertisements reaches its neighbours by the MACs that they had.
	stubborn, neighbour := n.pods[len(n.pods)-1], n.pods[0]
	for _, addr := range neighbour.Addrs {
		stubborn.Run("ip", "neighbour", "replace", addr.String(), "dev", "eth0", "nud", "permanent",
			"lladdr", neighbour.Link("eth0").Attrs().HardwareAddr.String())
	}
	n.Run("nft", "delete table netdev podway-adopted")
	n.waitState("repairs its table", func(state string) bool { return strings.Contains(state, "podway-adopted") })

	// Neither needs the daemon.
	n.Daemon.Signal(syscall.SIGSTOP)
	defer n.Daemon.Signal(syscall.SIGCONT)
	shaped.Run("ip", "neighbour", "flush", "all")
	for _, addr := range neighbour.Addrs {
		lab.Must(w.t, "asking for a neighbour", shaped.ReachUntranslated(addr, lab.Patience/4))
		lab.Must(w.t, "using a neighbour's own MAC", stubborn.ReachUntranslated(addr, lab.Patience/4))
	}
}

func wantLimits(w *world, n *node) {
	w.t.Helper()
	qdiscs := n.Run("tc", "qdisc")
	if strings.Count(qdiscs, "rate 80Mbit") != 1 || strings.Count(qdiscs, "rate 160Mbit") != 1 {
		w.t.Errorf("the limits should be there once each:\n%s", qdiscs)
	}
}

// flannelsAgain checks that flannel's plugins can go on from what they were given.
func flannelsAgain(w *world, n *node, shaped, born *lab.Pod) {
	n.waitCachedUnder("cbr0", n.pods[0], shaped)
	wantLimits(w, n)
	w.wantPort(n, 8080, true)
	w.wantPort(n, 8082, true)
	fresh := n.flannelPod(lab.HostPort(8083))
	for _, other := range n.pods[:len(n.pods)-1] {
		if other.Addrs[0] == fresh.Addrs[0] || other.Addrs[1] == fresh.Addrs[1] {
			w.t.Errorf("%v was issued twice", fresh.Addrs)
		}
	}
	w.podsReachEachOther()
	w.wantPort(n, 8083, true)
	for _, path := range []string{
		filepath.Join(n.flanneld.StateDir, "flannel", born.Runtime.ContainerID), filepath.Join(n.BinDir, "podway"),
	} {
		if _, err := os.Stat(path); err != nil {
			w.t.Errorf("a DEL of the pod that Podway started would fail: %v", err)
		}
	}
	n.flannelDEL(born)
	n.flannelDEL(shaped)
	w.wantPort(n, 8082, false)
	n.waitState("has no shaper", lacks("bwp"))
	if leases, _ := filepath.Glob(filepath.Join(n.leaseDir(), "10.*")); len(leases) != len(n.pods) {
		w.t.Error(fmt.Sprint(len(n.pods), " pods run, and host-local has the leases ", leases))
	}
}
