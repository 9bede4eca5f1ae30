//go:build vm

package vm

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// virtualServers is empty until kube-proxy has loaded the module.
func virtualServers(n *lab.Node) string { return n.Sh("cat /proc/net/ip_vs || true") }

func TestServiceProxyTakesOverFromIPVSAndCarriesSCTP(t *testing.T) {
	const nodePort = 30900
	clusterIPs := []netip.Addr{netip.MustParseAddr("10.96.0.50"), netip.MustParseAddr("fd00:10:96::50")}
	site := lab.NewSite(t, lab.DualStack)
	n := site.AddNode(site.Near)
	c := testkit.NewCluster(t, site).Start()
	server, client := n.AddPod("server"), n.AddPod("client")
	serveSCTP(t, server.Host, openPort)
	c.API.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: sctp, namespace: default},
		spec: {type: NodePort, externalTrafficPolicy: Local, ipFamilyPolicy: RequireDualStack,
		clusterIP: "%s", clusterIPs: ["%[1]s", "%s"], ports: [{protocol: SCTP, port: 80, nodePort: %d}]}}`,
		clusterIPs[0], clusterIPs[1], nodePort))
	for family, addressType := range []string{"IPv4", "IPv6"} {
		c.API.Apply(fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
			metadata: {name: sctp%d, namespace: default, labels: {kubernetes.io/service-name: sctp}}, addressType: %s,
			endpoints: [{addresses: ["%s"], nodeName: %s}], ports: [{name: "", protocol: SCTP, port: %d}]}`,
			family, addressType, server.Addrs[family], n.Name, openPort))
	}
	kubeProxy := startIPVS(c, n)
	lab.Eventually(t, "kube-proxy has its virtual servers", func() error {
		if servers := virtualServers(n); strings.Count(servers, "SCTP") < 4 {
			return fmt.Errorf("they are\n%s", servers)
		}
		return nil
	})

	_ = n.Daemon.Stop(syscall.SIGTERM)
	n.StartDaemon(testkit.Bin("podwayd"), "--kubeconfig", c.API.Kubeconfig(testkit.AdminToken), "--service-proxy")
	c.API.WaitEvent(n.Name, "kube-proxy runs beside")
	waitSCTP(t, client.Host, client.Addrs, clusterIPs, 80)

	_ = kubeProxy.Stop(syscall.SIGKILL)
	lab.Eventually(t, "what kube-proxy left is gone", func() error {
		if _, err := n.Netlink.LinkByName("kube-ipvs0"); err == nil {
			return fmt.Errorf("its link is there, and\n%s", virtualServers(n))
		}
		return nil
	})
	if servers := virtualServers(n); strings.Contains(servers, "SCTP") || strings.Contains(servers, "TCP") {
		t.Errorf("virtual servers are left:\n%s", servers)
	}
	waitSCTP(t, client.Host, client.Addrs, clusterIPs, 80)
	waitSCTP(t, c.Outside, c.OutsideAddrs, n.Addrs, nodePort)
}
