package network

import (
	"net/netip"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// kube-proxy in IPVS mode gives the node every ClusterIP as an address.
func TestAHostPortDoesNotTakeALocalClusterIP(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.IPv4)
	node := site.AddNode(site.Near)
	testkit.NewFileCluster(t, site).Start("--fast-path=false")
	clusterIP := netip.MustParseAddr("10.96.0.80")
	node.AddAddr("lo", netip.PrefixFrom(clusterIP, 32))
	holder := node.NewPod("holder")
	holder.Runtime.CapabilityArgs = lab.HostPort(hostPort)
	lab.Must(t, "adding a pod", holder.Add())
	client := node.AddPod("client")

	_, err := client.Reach(lab.TCP, netip.AddrPortFrom(node.Addrs[0], hostPort), lab.Patience)
	lab.Must(t, "reaching the hostPort", err)
	if _, err := client.Reach(lab.TCP, netip.AddrPortFrom(clusterIP, hostPort), lab.Patience); err == nil {
		t.Error("the hostPort's pod answers at the ClusterIP")
	}
}
