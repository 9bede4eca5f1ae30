package egress

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func (s *scene) losesItsFlag() {
	far := s.Nodes[2]
	s.flags = []string{"--service-proxy"}
	s.restart(syscall.SIGTERM, far)
	s.waitEvent("shop", shop4, "egress.cidrs")
	s.waitCutOff(shop4, s.shop[2])
	s.waitCutOff(shop4, far.AddPod("shop/late"))
}

// join starts a new node on the near LAN.
func (w *world) join() *lab.Node {
	n := w.AddNode(w.Near)
	w.API.AddNode(n.Name, n.Addrs, n.Ranges)
	w.StartDaemon(n, w.flags...)
	return n
}

func (w *world) wantRefused(pod *lab.Pod, words ...string) {
	w.t.Helper()
	if err := pod.Add(); err == nil || !testkit.ContainsAll(err.Error(), words...) {
		w.t.Fatalf("ADD of %s gave %v, want an error with %q", pod.Name, err, words)
	}
}

func (w *world) waitMasqueraded(pod *lab.Pod) {
	w.t.Helper()
	lab.Eventually(w.t, pod.Name+" leaves with its node's address", func() error {
		seen, err := pod.Reach(lab.TCP, netip.AddrPortFrom(w.OutsideAddrs[0], lab.EchoPort), attempt)
		if err == nil && seen != pod.Node.Addrs[0] {
			return fmt.Errorf("it is seen as %s", seen)
		}
		return err
	})
}

// wantOnlyShopCutOff adds pods as early as a runtime could.
func (w *world) wantOnlyShopCutOff(n *lab.Node) {
	w.t.Helper()
	n.WaitConflist()
	var pod *lab.Pod
	lab.Eventually(w.t, n.Name+" takes a pod", func() error {
		pod = n.NewPod("shop/early")
		return pod.Add()
	})
	stop := w.keepSending(pod)
	defer stop()
	w.waitMasqueraded(n.AddPod("plain"))
	if seen, err := pod.Reach(lab.UDP, w.partner(shop4), attempt/4); err == nil {
		w.t.Fatalf("the partner sees a pod of %s as %s", n.Name, seen)
	}
}

func (s *scene) joinsWithoutTheFlag() {
	n := s.join()
	s.wantOnlyShopCutOff(n)

	n = s.reboot(n, func() {})
	lab.Must(s.t, "losing the data folder", os.RemoveAll(n.DataDir))
	s.wantRefused(n.NewPod("shop/too-early"), "egress addresses are on", "node.json is missing")
	s.StartDaemon(n, s.flags...)
	s.wantOnlyShopCutOff(n)
}

func (s *scene) joinsWithoutTheRights() {
	s.flags = []string{"--network-policy=false"}
	s.installChart("networkPolicy.enabled=false,serviceProxy.enabled=true,flows.enabled=true")
	s.API.Delete("/apis/rbac.authorization.k8s.io/v1/clusterroles/podway-egress")
	n := s.join()
	testkit.WaitProblem(s.t, n, "new pods do not start", "Node node1", "egress.cidrs")
	s.restart(syscall.SIGKILL, n)
	n.WaitReady()
	s.wantRefused(n.NewPod("shop/held-back"), "Node node1", "egress.cidrs")

	s.installChart(allRights)
	s.wantOnlyShopCutOff(n)
}

func (s *scene) turnsOff() {
	s.stopSenders()
	for _, namespace := range testkit.Get[corev1.NamespaceList](s.API, "/api/v1/namespaces").Items {
		s.removeAnnotation(namespace.Name)
	}
	// The first two nodes still have the flag.
	for _, n := range s.Nodes[2:] {
		s.waitClean(n)
		lab.Eventually(s.t, n.Name+" no longer says that the feature is on", func() error {
			said := testkit.Get[corev1.Node](s.API, "/api/v1/nodes/"+n.Name).Annotations["podway.github.io/node"]
			conflist, err := os.ReadFile(n.Conflist())
			if strings.Contains(said, "egress") || strings.Contains(string(conflist), "needsDaemon") {
				return fmt.Errorf("it announces %s, and has the conflist %s", said, conflist)
			}
			return err
		})
	}
	s.waitMasqueraded(s.shop[2])

	// The word of those two does not stop a node that takes pods, even one that cannot check it.
	last := s.Nodes[len(s.Nodes)-1]
	s.installChart("networkPolicy.enabled=false,serviceProxy.enabled=true,flows.enabled=true")
	s.API.Delete("/apis/rbac.authorization.k8s.io/v1/clusterroles/podway-egress")
	s.restart(syscall.SIGTERM, last)
	last.WaitReady()
	s.waitMasqueraded(last.AddPod("afterwards"))
	s.waitClean(last)
	isOfEgress := func(p struct{ Kind, Message string }) bool { return strings.HasPrefix(p.Kind, "Egress") }
	if problems := testkit.Status(s.t, last).Problems; slices.ContainsFunc(problems, isOfEgress) {
		s.t.Errorf("%s reports %v", last.Name, problems)
	}
}
