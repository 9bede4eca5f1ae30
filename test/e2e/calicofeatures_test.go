//go:build e2e

package e2e

import (
	"errors"
	"maps"
	"net/netip"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/internal/flannellab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// Podway takes over with its Service proxy, LoadBalancer addresses, egress addresses and flows on, and they serve pods
// that have Calico's addresses. kube-proxy then goes, and has to come back before the nodes may return.
func TestCalicoWithAllFeatures(t *testing.T) {
	balanced, egress := parseAddrs("192.168.0.200", "fd00::200"), parseAddrs("192.168.0.240", "fd00::240")
	s := newCalicoScene(t, lab.DualStack, calicolab.Install{Backend: calicolab.VXLAN})
	s.start(kubelab.IPTables, "serviceProxy.enabled=true", "flows.enabled=true",
		"loadBalancer.cidrs={192.168.0.200/32,fd00::200/128}", "egress.cidrs={192.168.0.240/32,fd00::240/128}")
	sellers := s.startSellers()
	s.Kubectl("annotate", "namespace", "shop", "podway.github.io/egress-address="+joinAddrs(egress))
	s.Apply(service("front", `type: LoadBalancer, selector: {name: backend-node3}, ports: [`+
		`{name: tcp, port: 80, targetPort: 3000}, {name: udp, port: 80, targetPort: 3000, protocol: UDP}]`))
	wantFeatures := func(moved []peer) {
		t.Helper()
		s.passSoon(trips(s.outside, balanced, 80, s.backends()[1], false)...)
		for _, seller := range moved {
			seller.addrs = egress
			s.passSoon(trips(seller, s.outside.addrs, report.Port, s.outside, true)...)
		}
	}

	s.mustMigrate("--node", "node1", "--node", "node2")
	wantFeatures(sellers[:2])
	selling := flannellab.NewTraffic(t) // these end with the egress address
	s.keepOpen(selling, s.inPod(sellers[0]), s.outside.addrs, report.Port)
	s.keepOpen(selling, s.inPod(sellers[1]), s.outside.addrs, report.Port)
	s.traffic.Check("the move of two nodes")
	s.mustMigrate()
	s.awaitNothing(ofCalico)
	wantFeatures(sellers)
	s.traffic.Check("the last node's move")

	s.StopProxy()
	for _, n := range s.Nodes {
		s.await("kube-proxy's rules catch nothing on "+n.Name, func() error {
			if rules := n.Shell("iptables-save; ip6tables-save"); strings.Contains(rules, "-A KUBE-SERVICES") {
				return errors.New("KUBE-SERVICES has rules")
			}
			return nil
		})
	}
	wantFeatures(sellers)
	out, _ := s.migrate("--rollback")
	lab.Must(t, "reading the refusal", holds(strings.Join(strings.Fields(out), " "),
		"runs no kube-proxy", "nothing has changed"))
	s.traffic.Check("the end of kube-proxy")
	underPodway := s.openConnections()

	s.StartProxy(kubelab.IPTables)
	s.await("the plan has no obstacle", func() error {
		_, err := s.migrate("--rollback", "--dry-run")
		return err
	})
	s.mustMigrate("--rollback", "--node", "node3")
	wantFeatures(sellers[:2])
	selling.Check("the return of one node")
	s.mustMigrate("--rollback")
	underPodway.Check("the rollback")
	maps.Copy(s.containers, s.containerIDs("app=seller"))
	s.finish()
}

// startSellers runs a pod of the namespace "shop" on every node.
func (s *calicoScene) startSellers() []peer {
	s.Kubectl("create", "namespace", "shop")
	s.await("the namespace has its ServiceAccount", func() error {
		_, err := s.TryKubectl("get", "serviceaccount/default", "--namespace=shop")
		return err
	})
	for _, n := range s.Nodes {
		manifest := pod("seller-"+n.Name, "seller", n.Name, tester, "")
		s.Apply(strings.Replace(manifest, "metadata: {", "metadata: {namespace: shop, ", 1))
	}
	return s.pods("seller", len(s.Nodes))
}

func joinAddrs(addrs []netip.Addr) string { return addrs[0].String() + "," + addrs[1].String() }
