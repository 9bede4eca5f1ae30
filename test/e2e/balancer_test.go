//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/podway/podway/test/internal/kubelab"
)

// cutOff drops every frame on a node's uplink, and leaves the link up.
const cutOff = `table netdev cut {
	chain in { type filter hook ingress device eth0 priority -500; policy drop; }
	chain out { type filter hook egress device eth0 priority 500; policy drop; }
}`

func ingressOutlivesItsNode(s *scene) {
	ranges := s.Stack.Pick("192.168.0.200/32", "fd00::200/128")
	s.StartProxy(kubelab.NFTables)
	s.Helm(append(s.allocatorValues(), "loadBalancer.cidrs={"+kubelab.Join(ranges)+"}")...)
	// The pods run on node3, so the node that is lost must be another.
	s.Kubectl("label", "node", "node3", "node.kubernetes.io/exclude-from-external-load-balancers=")
	s.AwaitRollout()
	s.Apply(service("store", "selector: {name: third}, ports: [{name: tcp, port: 80, targetPort: 3000}]") +
		service("traefik", "type: LoadBalancer, selector: {app: traefik}, ports: [{port: 443, targetPort: 8443}]"))
	cert := s.startTraefik("store")

	for _, addr := range ranges {
		s.awaitIngress(s.Control, cert, addr.Addr(), "third")
		holder := s.holderOf(addr.Addr())
		holder.Run("nft", cutOff)
		s.awaitIngress(s.Control, cert, addr.Addr(), "third")
		if s.holderOf(addr.Addr()) == holder {
			s.t.Errorf("%s is still sent to %s, which is cut off", addr.Addr(), holder.Name)
		}
		holder.Run("nft", "delete table netdev cut")
	}
}

// holderOf returns the node that the control plane's host sends an address to.
func (s *scene) holderOf(addr netip.Addr) (holder *kubelab.Node) {
	s.t.Helper()
	s.await("a node holds "+addr.String(), func() error {
		entry := s.Control.Run("ip", "neigh", "show", addr.String())
		for _, holder = range s.Nodes {
			if strings.Contains(entry, holder.Link("eth0").Attrs().HardwareAddr.String()) {
				return nil
			}
		}
		return fmt.Errorf("the neighbour entry is %q", entry)
	})
	return holder
}
