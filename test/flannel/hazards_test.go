package flannel

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/flannellab"
	"github.com/podway/podway/test/testkit"
)

// register gives a pod its object.
func (w *world) register(pod *lab.Pod, labels, ports string) {
	path := "/api/v1/namespaces/default/pods"
	w.API.Create(path, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {%s}},
		spec: {nodeName: %s, containers: [{name: c, image: i, ports: %s}]}}`, pod.Name, labels, pod.Node.Name, ports))
	w.API.Patch(path+"/"+pod.Name+"/status", fmt.Sprintf(`{"status": {"phase": "Running", "podIP": %q}}`, pod.Addrs[0]))
	w.t.Cleanup(func() { w.API.Delete(path + "/" + pod.Name) })
}

// isolate makes a policy that lets nothing reach a pod.
func (w *world) isolate(pod *lab.Pod) {
	const path = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies"
	w.register(pod, "app: vault", "[]")
	w.API.Create(path, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: forgotten},
		spec: {podSelector: {matchLabels: {app: vault}}}}`)
	w.t.Cleanup(func() { w.API.Delete(path + "/forgotten") })
}

// Each daemon is killed at its first change to a pod's link or the bridge that the one before did not get to.
// Meanwhile k3s's policy controller has left its rules, and the pod that they isolate must never be reached.
func killedAtAnyStep(w *world) {
	w.config.Networks = w.config.Networks[:1]
	nodes := w.flannelNodes(w.Near, w.Far)
	n, client := nodes[0], nodes[1].flannelPod(nil)
	n.flannelPod(nil)
	vault := n.flannelPod(limited)
	n.flannelPod(lab.HostPort(8080))
	lab.Must(w.t, "losing the cache", os.RemoveAll(filepath.Join(n.flanneld.StateDir, "results")))
	w.openEveryKind(n)
	w.openPort(n, 8080)
	w.isolate(vault)
	n.Sh(fmt.Sprintf(`iptables-nft -N KUBE-ROUTER-FORWARD; iptables-nft -I FORWARD -j KUBE-ROUTER-FORWARD
		iptables-nft -A KUBE-ROUTER-FORWARD -d %s -j DROP`, vault.Addrs[0]))
	w.traffic.Add("the isolated pod stays so", func() error {
		if _, err := client.Reach(lab.UDP, echo(vault.Addrs[0]), 20*time.Millisecond); err == nil {
			return fmt.Errorf("it answered")
		}
		return w.t.Context().Err()
	})

	n.stopFlannel()
	for _, moment := range []func(netlink.Link) bool{
		func(l netlink.Link) bool { return l.Attrs().Name == "cni0" },
		func(l netlink.Link) bool { return l.Attrs().Alias != "" },
		func(l netlink.Link) bool { return strings.HasPrefix(l.Attrs().Name, "pwv") },
		func(l netlink.Link) bool { return strings.HasPrefix(l.Attrs().Name, "pwi") },
		func(l netlink.Link) bool { return l.Type() == "veth" && l.Attrs().MasterIndex == 0 },
		func(l netlink.Link) bool { return l.Attrs().Name == "pw-vxlan" },
	} {
		n.killAt(moment)
		w.traffic.Check("a kill")
	}
	n.takeOver()
	n.waitState("has finished", lacks("cni0", "bwp", "KUBE-ROUTER", "CNI-DN", "podway-pin"))
	w.traffic.Check("the last start")
	wantLimits(w, n)
	w.wantPort(n, 8080, true)
	for _, pod := range n.pods {
		lab.Must(w.t, "CHECK of "+pod.Name, pod.Check())
	}
}

// killAt starts the daemon, and kills it at a change to a link, or once it is ready if the step was done before.
func (n *node) killAt(moment func(netlink.Link) bool) {
	updates, done := make(chan netlink.LinkUpdate, 1000), make(chan struct{})
	defer close(done)
	lab.Must(n.w.t, "watching links", n.Do(func() error { return netlink.LinkSubscribe(updates, done) }))
	n.startDaemon()
	defer n.Daemon.Stop(syscall.SIGKILL) //nolint:errcheck // it says that it was killed
	for deadline := time.Now().Add(lab.Patience); time.Now().Before(deadline); {
		select {
		case update := <-updates:
			if moment(update.Link) {
				return
			}
		case <-time.After(100 * time.Millisecond):
			if strings.Contains(n.Daemon.Output(), "msg=ready") {
				return
			}
		}
	}
	n.w.t.Fatal("the daemon neither got that far nor became ready")
}

// One ADD has its address and stalls, and another starts from a config that the runtime read before.
func addUnderWay(w *world) {
	n := w.flannelNodes(w.Near)[0]
	n.flannelPod(nil)
	gate := filepath.Join(n.flanneld.RunDir, "go-on")
	w.write(filepath.Join(n.flanneld.RunDir, "plugins", "host-local"), fmt.Sprintf(`#!/bin/sh
		%s || exit
		touch %[2]s.waits
		until [ -e %[2]s ]; do sleep 0.05; done`, testkit.Bin("host-local"), gate))
	runtime, slow, added := n.runtime(), n.newPod(nil), make(chan error)
	go func() { added <- runtime(add(slow)) }()
	lab.Eventually(w.t, "the ADD has its address", func() error {
		_, err := os.Stat(gate + ".waits")
		return err
	})

	n.takeOver()
	n.podwayPod(nil)
	w.write(gate, "")
	lab.Must(w.t, "the ADD that was under way", <-added)
	late := n.NewPod("late")
	if err := runtime(add(late)); err == nil {
		w.t.Errorf("flannel issued %v after the takeover", late.Addrs)
	}
	late.Run("ip", "link", "delete", "eth0") // as the runtime's DEL would

	var addrs []netip.Addr
	for _, pod := range n.pods {
		addrs = append(addrs, pod.Addrs...)
	}
	distinct := slices.Compact(slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare))
	if len(distinct) != len(addrs) {
		w.t.Errorf("an address was issued twice: %v", addrs)
	}
	n.waitState("has no bridge", lacks("cni0"))
	lab.Must(w.t, "CHECK", slow.Check())
	w.podsReachEachOther()
	testkit.WaitWell(w.t, n.Node)
}

// reboot loses what the kernel and /run hold.
func (n *node) reboot() {
	n.stopFlannel()
	if n.Daemon != nil {
		_ = n.Daemon.Stop(syscall.SIGKILL)
	}
	n.pods = nil
	n.Sh(`ip -brief link | grep -o '^[^ @]*' | grep -v -x -e lo -e eth0 | xargs -n 1 ip link delete
		nft flush ruleset; ip route flush table all proto 112; ip -6 route flush table all proto 112`)
	_ = os.Remove(filepath.Join(n.flanneld.RunDir, "subnet.env"))
}

// The tunnel has a port that nothing but the device and the first Podway node can tell.
func rebootAndJoin(w *world) {
	w.config.Port = 8599
	nodes := w.flannelNodes(w.Near, w.Far)
	moved, stays := nodes[0], nodes[1]
	moved.flannelPod(nil)
	stays.flannelPod(nil)
	annotations := fmt.Sprint(moved.object().Annotations[flannellab.Prefix+"backend-data"])
	moved.takeOver()

	moved.reboot()
	moved.takeOver()
	moved.podwayPod(nil)
	w.podsReachEachOther()
	if now := moved.object().Annotations[flannellab.Prefix+"backend-data"]; now != annotations {
		w.t.Errorf("the node's tunnel was %s, and is now %s", annotations, now)
	}

	stays.reboot()
	stays.startFlannel()
	stays.flannelPod(nil)
	w.addNode(w.Near).startFlannel()
	w.nodes[2].flannelPod(nil)
	joined := w.addNode(w.Far)
	joined.takeOver()
	joined.podwayPod(nil)
	lab.Eventually(w.t, "the new node has flannel's annotations", func() error {
		if joined.object().Annotations[flannellab.Prefix+"backend-v6-data"] == "" {
			return fmt.Errorf("it has %v", joined.object().Annotations)
		}
		return nil
	})
	w.route()
	w.podsReachEachOther()
	testkit.WaitWell(w.t, joined.Node)
}

// The node is not given back, and another still runs flannel.
func uninstallLeavesNothing(w *world) {
	n := w.flannelNodes(w.Near, w.Far)[0]
	adopted := n.flannelPod(lab.HostPort(8080))
	n.takeOver()
	lab.Must(w.t, "deleting the adopted pod", adopted.Del())
	_ = n.Daemon.Stop(syscall.SIGTERM)
	n.Run(testkit.Bin("podwayctl"), "uninstall",
		"--cni-conf-dir", n.ConfDir, "--cni-bin-dir", n.BinDir, "--data-dir", n.DataDir)
	if state := n.state(); !lacks("pw", "podway", "flannel.", "flannel-v6.", "cni0", "proto 112")(state) {
		w.t.Errorf("the node still has\n%s", state)
	}
	if files := n.Sh("find " + filepath.Dir(n.ConfDir) + " -type f"); !lacks(n.DataDir, n.ConfDir, n.BinDir)(files) {
		w.t.Errorf("the node still has\n%s", files)
	}
	if fence := n.Sh("find " + n.flanneld.StateDir + " -type d -name 'last_reserved_ip.*'"); fence != "" {
		w.t.Errorf("host-local could not issue addresses again, because of\n%s", fence)
	}
}

func otherBackEndIsRefused(w *world) {
	n := w.flannelNodes(w.Near)[0]
	n.flannelPod(nil)
	n.stopFlannel()
	w.API.Patch(n.path(), `{"metadata": {"annotations": {"`+flannellab.Prefix+`backend-type": "wireguard"}}}`)
	snapshot := func() string {
		return n.Sh("ip -brief link | cut -d' ' -f1; ip route; ip rule; nft list tables; ls -R " + n.ConfDir + " " +
			n.leaseDir())
	}
	before := snapshot()
	n.startDaemon()
	w.API.WaitEvent(n.Name, "wireguard", "nothing has changed")
	if err := n.Daemon.Stop(syscall.Signal(0)); err == nil || !strings.Contains(n.Daemon.Output(), "wireguard") {
		w.t.Errorf("podwayd ended with %v and said %s", err, n.Daemon.Output())
	}
	if after := snapshot(); after != before {
		w.t.Errorf("the node changed from\n%s\nto\n%s", before, after)
	}
}
