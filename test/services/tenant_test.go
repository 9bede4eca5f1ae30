package services

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/podway/podway/internal/lab"
)

// claim makes a Service that asks for one address and port, and returns once the first two nodes have refused it.
func (s *scene) claim(to netip.AddrPort, reason string) {
	s.Helper()
	v := s.newService("", s.pods[1][1])
	s.Cleanup(func() { s.api.Delete(servicesPath + v.name) }) // kube-proxy, which comes later, would obey it
	s.api.Patch(servicesPath+v.name, fmt.Sprintf(`{"spec": {"externalIPs": ["%s"],
  "ports": [{"name": "tcp", "port": %d}, {"name": "udp", "protocol": "UDP", "port": %[2]d}]}}`, to.Addr(), to.Port()))
	s.expectEvent(v.name, "ServiceAddressRefused", to.Addr().String(), reason)
	for _, pods := range s.pods[:2] {
		s.expect(pods[0].Host, at(v.clusterIPs, to.Port()), "b2")
	}
	if out := s.podwayctl(s.Nodes[0], "services", v.name); !strings.Contains(out, "not served") {
		s.Errorf("podwayctl says: %s", out)
	}
}

func externalIPsCannotTakeWhatTheClusterReliesOn(s *scene) {
	client, victim := s.pods[0][0].Host, s.newService("type: NodePort", s.pods[2][0])

	pod := at(s.pods[2][0].addrs, targetPort)
	s.claim(pod[1], "pod range")
	s.expect(client, pod, "a3")

	nodePort := at(s.Nodes[1].Addrs, victim.nodePort)
	s.claim(nodePort[0], "NodePort of the Service default/"+victim.name)
	for _, from := range []*lab.Host{client, s.Nodes[0].Host, s.visitors[0].Host} {
		s.expect(from, nodePort, "a3")
	}

	apiServer := netip.MustParseAddrPort(strings.TrimPrefix(s.api.URL, "https://"))
	s.claim(apiServer, "API server")
	// The API server does not speak the backends' protocol, so any answer is from a backend.
	if a := probe(s.Nodes[0].Host, lab.TCP, apiServer, silence/4); a.who != dropped {
		s.Errorf("%s answers in place of the API server", a.who)
	}
}

func handWrittenSliceCannotLeadToTheTunnel(s *scene) {
	const tunnelPort = 4789
	v := s.newService("type: NodePort")
	s.setSlice(v, "main", tunnelPort, member{backend: backend{addrs: s.Nodes[2].Addrs}})
	s.expectEvent(v.name, "ServiceEndpointIgnored", s.Nodes[2].Addrs[0].String(), "tunnel")
	s.expect(s.visitors[0].Host, at(s.Nodes[0].Addrs, v.nodePort), refused)
}
