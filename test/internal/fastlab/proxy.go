package fastlab

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// ProxyNeeds returns the programs that StartProxies runs.
func ProxyNeeds() []testkit.Need {
	return []testkit.Need{testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("kube-proxy"), testkit.Tool("iptables")}
}

// Service is a dual-stack ClusterIP Service for TCP and UDP, with one backend.
type Service struct {
	Name                 string
	Port, TargetPort     uint16
	ClusterIPs, Backends []netip.Addr
}

// Manifest returns the Service and its EndpointSlices.
func (s Service) Manifest() string {
	manifest := fmt.Sprintf(
		`{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: default},
  spec: {ipFamilyPolicy: RequireDualStack,
  clusterIP: "%s", clusterIPs: ["%[2]s", "%s"],
  ports: [{name: tcp, protocol: TCP, port: %d}, {name: udp, protocol: UDP, port: %[4]d}]}}`,
		s.Name, s.ClusterIPs[0], s.ClusterIPs[1], s.Port)
	for i, family := range []string{"IPv4", "IPv6"} {
		manifest += fmt.Sprintf(`
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {name: %s-%d, namespace: default, labels: {kubernetes.io/service-name: %[1]s}},
  addressType: %[3]s, endpoints: [{addresses: ["%s"]}],
  ports: [{name: tcp, protocol: TCP, port: %d}, {name: udp, protocol: UDP, port: %[5]d}]}`,
			s.Name, i, family, s.Backends[i], s.TargetPort)
	}
	return manifest
}

// StartProxies starts an API server with the Services, and kube-proxy in
// iptables mode on each node of a dual-stack site. It returns when their rules are in place.
func StartProxies(t testing.TB, site *lab.Site, services ...Service) {
	t.Helper()
	api := testkit.StartAPIServer(t, site.Router, netip.MustParseAddr("192.168.1.1"),
		"--service-cluster-ip-range=10.96.0.0/12,fd00:10:96::/108")
	for _, s := range services {
		api.Apply(s.Manifest())
	}
	for _, n := range site.Nodes {
		api.AddNode(n.Name, n.Addrs, n.Ranges)
		n.Start(api.KubeProxy(n, "iptables"))
	}
	for _, n := range site.Nodes {
		for family, save := range []string{"iptables-save", "ip6tables-save"} {
			lab.Eventually(t, "kube-proxy on "+n.Name+" has written its rules", func() error {
				rules := n.Run(save, "-t", "nat")
				for _, s := range services {
					if !strings.Contains(rules, "-d "+s.ClusterIPs[family].String()+"/") {
						return fmt.Errorf("%s lacks the Service %s", save, s.Name)
					}
				}
				return nil
			})
		}
	}
}
