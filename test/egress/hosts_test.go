package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const (
	// second is an address on a LAN to which only node2 has a link, its second.
	second     = "198.51.100.2"
	sourceMark = "/proc/sys/net/ipv4/conf/eth1/src_valid_mark"
)

func TestAddressWorksWithKubeProxyOnASecondLinkAndThroughARebootAndARollback(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.IPv4, ranges)
	side := lab.NewLAN(t, "side")
	side.Plug(w.Router, "side", lab.Prefixes("198.51.100.1/24")...)
	side.Plug(w.Nodes[1].Host, "eth1", lab.Prefixes("198.51.100.12/24")...)
	sidePartner := lab.NewHost(t, "partner")
	side.Plug(sidePartner, "eth0", lab.Prefixes("198.51.100.99/24")...)
	sidePartner.Serve(partnerPort)
	w.step("with no range, the daemon runs nothing of the feature, and ADD does not ask it", w.costsNothingWhileOff)
	w.annotate("shop", shop4)
	w.annotate("side", second)
	for i, mode := range []string{"iptables", "nftables", "iptables"} {
		w.Nodes[i].Start(w.API.KubeProxy(w.Nodes[i], mode))
	}
	w.Start(w.flags...)
	pods := w.addPods("shop")
	w.keepSending(pods...)

	w.step("kube-proxy's Services work", func() { w.servicesWork(pods) })
	w.step("a holder answers on its second link", func() {
		w.Nodes[1].Route(netip.PrefixFrom(w.OutsideAddrs[0], 32), netip.MustParseAddr("198.51.100.1"))
		for _, pod := range w.addPods("side") {
			w.waitLeaves(second, pod)
			w.waitSeenBy(pod, netip.MustParseAddrPort(fmt.Sprint("198.51.100.99:", partnerPort)), second)
			lab.Must(t, "deleting the pod", pod.Del())
		}
		w.Nodes[1].Run("ip", "route", "del", w.OutsideAddrs[0].String())
		w.waitPrints(w.Nodes[1].Host, []string{"cat", sourceMark}, "1")
	})
	w.step("a holder whose Node is deleted stops answering", func() { w.deletedHolderYields(pods) })
	w.step("after a reboot no pod starts before the daemon, and then has its address", func() {
		w.stopSenders()
		w.keepSending(pods[1:]...)
		n := w.reboot(w.Nodes[0], func() { w.waitLeaves(shop4, pods[1:]...) })
		pods[0] = n.NewPod("shop/again")
		added := make(chan error)
		go func() { added <- pods[0].Add() }()
		select {
		case err := <-added:
			t.Fatalf("ADD has not waited for the daemon: %v", err)
		case <-time.After(attempt / 2):
		}
		w.StartDaemon(n, w.flags...)
		if err := <-added; err != nil { // the runtime tries again
			lab.Must(t, "adding the pod", pods[0].Add())
		}
		w.keepSending(pods[0])
		w.waitLeaves(shop4, pods...)
	})
	w.step("helm keeps the rights for as long as a Namespace has the annotation", w.helmKeepsTheRights)
	w.step("the last release takes over", func() {
		n, pod := w.Nodes[1], pods[1]
		_ = n.Daemon.Stop(syscall.SIGTERM)
		w.startRelease(n)
		w.waitMasqueraded(pod)
		w.waitMasqueraded(n.AddPod("shop/with-the-release"))
		if out := n.Sh("ip -br link; nft list tables; ip rule"); strings.Contains(out, "egress") {
			t.Errorf("the release is left with:\n%s", out)
		}
		w.waitPrints(n.Host, []string{"cat", sourceMark}, "0")
	})
}

func (w *world) costsNothingWhileOff() {
	n := w.Nodes[0]
	w.StartDaemon(n)
	n.WaitReady()
	page := get(w.t, n, "/metrics")
	if !strings.Contains(page, `"egress inquiry"`) || strings.Contains(page, `"egress view"`) {
		w.t.Errorf("only the inquiry should have run, but the metrics are:\n%s", page)
	}
	_ = n.Daemon.Stop(syscall.SIGTERM)
	lab.Must(w.t, "deleting the pod", n.AddPod("without-a-daemon").Del())
	w.waitClean(n)
}

func (w *world) waitSeenBy(pod *lab.Pod, server netip.AddrPort, address string) {
	w.t.Helper()
	lab.Eventually(w.t, fmt.Sprint(server, " sees ", pod.Name, " as ", address), func() error {
		seen, err := pod.Reach(lab.TCP, server, attempt)
		if err == nil && seen.String() != address {
			return fmt.Errorf("it sees %s", seen)
		}
		return err
	})
}

// servicesWork takes a pod of the namespace shop on each node. The last serves a NodePort.
func (w *world) servicesWork(pods []*lab.Pod) {
	server := pods[len(pods)-1]
	w.API.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop},
 spec: {type: NodePort, clusterIP: 10.96.0.81, ports: [{port: 80, nodePort: 30080}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{name: "", port: %d}],
 metadata: {name: web, namespace: shop, labels: {kubernetes.io/service-name: web}},
 endpoints: [{addresses: [%s], nodeName: %s}]}
---
{apiVersion: v1, kind: Service, metadata: {name: partner, namespace: shop},
 spec: {type: NodePort, clusterIP: 10.96.0.80, ports: [{port: 80, nodePort: 30081}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{name: "", port: %d}],
 metadata: {name: partner, namespace: shop, labels: {kubernetes.io/service-name: partner}},
 endpoints: [{addresses: [%s]}]}`, lab.EchoPort, server.Addrs[0], server.Node.Name, partnerPort, w.OutsideAddrs[0]))
	for _, pod := range pods {
		w.waitSeenBy(pod, netip.MustParseAddrPort("10.96.0.80:80"), shop4)
		w.waitSeenBy(pod, netip.AddrPortFrom(pod.Node.Addrs[0], 30081), shop4)
		for _, from := range []*lab.Host{pod.Host, w.Outside} {
			lab.Eventually(w.t, from.Name+" reaches the NodePort of "+pod.Node.Name, func() error {
				_, err := from.Reach(lab.TCP, netip.AddrPortFrom(pod.Node.Addrs[0], 30080), attempt)
				return err
			})
		}
		if pod != server {
			w.waitSeenBy(pod, netip.MustParseAddrPort("10.96.0.81:80"), pod.Addrs[0].String())
		}
	}
}

// helmKeepsTheRights also turns the feature off as the manual says.
func (w *world) helmKeepsTheRights() {
	keepsRights := func() bool {
		return strings.Contains(w.Router.Run(testkit.Path("helm"), "template", "podway", "--dry-run=server",
			filepath.Join(testkit.Root(), "conf", "chart"), "--namespace=kube-system", "--take-ownership",
			"--kubeconfig", w.API.Kubeconfig(testkit.AdminToken)), "name: podway-egress")
	}
	if !keepsRights() {
		w.t.Error("an upgrade that loses the value takes the rights away")
	}
	w.stopSenders()
	w.removeAnnotation("shop")
	w.removeAnnotation("side")
	if keepsRights() {
		w.t.Error("the rights stay though no Namespace has the annotation")
	}
	for _, n := range w.Nodes {
		lab.Eventually(w.t, n.Name+" has removed its tunnel", func() error {
			if _, err := n.Try("ip", "link", "show", "pw-egress"); err == nil {
				return errors.New("it is there")
			}
			return nil
		})
	}
}
