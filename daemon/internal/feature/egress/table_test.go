package egress

import (
	"net/netip"
	"testing"

	"go4.org/netipx"

	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m, testkit.Tool("nft")) }

// The node holds the address of its one annotated pod.
func TestGoldenRuleset(t *testing.T) {
	address, peer := netip.MustParseAddr("192.168.1.200"), []netip.Addr{netip.MustParseAddr("192.168.1.12")}
	topology := &model.Topology{Self: "node1", Tunnel: model.Tunnel{Port: 4789}}
	topology.Inside = []netipx.IPRange{netipx.RangeOfPrefix(netip.MustParsePrefix("10.244.0.0/22"))}
	want := wanted{
		View: &model.View{Topology: topology}, holders: holders{address: "node1"},
		ways: map[netip.Addr]way{netip.MustParseAddr("10.244.1.2"): {"pwv1", address}},
	}
	node, writer := lab.NewHost(t, "node"), nft.NewWriter(owned.EgressTable)
	defer writer.Close()
	lab.Must(t, "writing the table", node.Do(func() error {
		_, err := writer.Apply(render(want, model.Nodes{NodeAddrs: peer, Senders: peer}))
		return err
	}))
	testkit.GoldenRuleset(t, node, owned.EgressTable, owned.EgressTable)
}
