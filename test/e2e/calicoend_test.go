//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// Nodes of both networks reboot in the mixed cluster. A tenant's pods then start on a node all through its move, its
// return and its second move. In the end Calico is deleted with its definitions, while pods have its addresses.
func TestCalicoToItsEnd(t *testing.T) {
	s := newCalicoScene(t, lab.DualStack, calicolab.Install{Backend: calicolab.VXLAN})
	s.install(kubelab.IPTables)
	s.mustMigrate("--node", "node1")
	s.reboot("node1", "node3")
	s.watch()

	const batch = 12
	s.Apply(deployment("crowd", "nodeName: node2"))
	for i, args := range [][]string{{"--node", "node2"}, {"--rollback", "--node", "node2"}, nil} {
		s.Kubectl("scale", "deployment/crowd", fmt.Sprint("--replicas=", batch*(i+1)))
		s.mustMigrate(args...)
		s.wantOwnAddresses(s.pods("crowd", batch*(i+1)))
		s.traffic.Check(fmt.Sprint("migrate ", args))
	}
	s.awaitNothing(ofCalico)

	s.stopCollector()
	s.Kubectl("delete", "--namespace=kube-system", "daemonset/calico-node")
	s.Kubectl("delete", "--filename="+filepath.Join(calicolab.Real, "crds"))
	s.Helm("takeOver=none")
	s.AwaitRollout()
	s.wantOwnAddresses(append(s.pods("crowd", 3*batch), s.addPod("after", "node2")))
	s.traffic.Check("the end of Calico")
}

func (s *calicoScene) reboot(names ...string) {
	for _, name := range names {
		s.node(name).PowerOff()
		s.node(name).Shell(`for link in $(ip -brief link | grep -o '^[^ @]*cali[^ @]*')
			do ip link delete $link || true; done
			ip route flush proto 80; ip -6 route flush proto 80; ipset destroy`)
	}
	// Until the kubelets report again, the pods would pass for ready at their old addresses.
	for _, pod := range s.list("") {
		if slices.Contains(names, pod.Spec.NodeName) {
			s.Kubectl("patch", "pod", pod.Name, "--namespace="+pod.Namespace, "--subresource=status", "--patch",
				`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
		}
	}
	for _, name := range names {
		s.node(name).RestartKubelet()
	}
	s.clients = s.pods("client", len(s.Nodes))
	s.awaitReadySet("podway-migrate")
}

// wantOwnAddresses has a client on another node ask each pod for its name.
func (s *calicoScene) wantOwnAddresses(pods []peer) {
	s.t.Helper()
	holders := map[netip.Addr]string{}
	for _, pod := range slices.Concat(pods, s.clients) {
		for _, addr := range pod.addrs {
			if other, taken := holders[addr]; taken {
				s.t.Fatalf("both %s and %s have %s", other, pod.name, addr)
			}
			holders[addr] = pod.name
		}
		s.pass(trips(s.clients[2], pod.addrs, report.Port, pod, true)...)
	}
}
