package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m, testkit.Tool("nft")) }

func sampleNode() Node {
	return Node{
		Ranges:       lab.Prefixes("10.244.1.0/24", "fd00:10:244:1::/64"),
		ClusterCIDRs: lab.Prefixes("10.244.0.0/16"),
		Masquerade:   Masquerade{Enabled: true, Except: lab.Prefixes("172.16.0.0/12", "172.16.5.0/24")},
		Underlay:     "eth0", TunnelPort: 4789, Detours: true,
	}
}

func apply(t *testing.T, h *lab.Host, node Node) (changed bool) {
	t.Helper()
	f := New()
	defer f.Close()
	lab.Must(t, "writing the table", h.Do(func() (err error) {
		changed, err = f.Apply(node, slices.Values([]*plan.Peer{}))
		return err
	}))
	return changed
}

func TestGoldenRulesets(t *testing.T) {
	tunnel, encrypted := sampleNode(), sampleNode()
	tunnel.TunnelSource, tunnel.ReversePath.Strict = netip.MustParseAddr("192.168.0.1"), true
	encrypted.Encrypt = true
	direct := sampleNode()
	direct.TunnelSource, direct.ReversePath, direct.Detours = tunnel.TunnelSource, tunnel.ReversePath, false
	for name, node := range map[string]Node{"tunnel": tunnel, "encrypted": encrypted, "direct": direct} {
		h := lab.NewHost(t, name)
		apply(t, h, node)
		testkit.GoldenRuleset(t, h, owned.NodeTable, name)
	}
}

func TestNoListOfRangesOutgrowsARule(t *testing.T) {
	h, node := lab.NewHost(t, "node"), sampleNode()
	node.Encrypt = true
	for i := range 250 {
		node.Masquerade.Except = append(node.Masquerade.Except,
			lab.Prefixes(fmt.Sprintf("198.18.%d.0/25", i), fmt.Sprintf("2001:db8:%x::/64", i))...)
		node.ClusterCIDRs = append(node.ClusterCIDRs, lab.Prefixes(fmt.Sprintf("100.64.%d.0/25", i))...)
	}
	apply(t, h, node)
	if apply(t, h, node) {
		t.Error("a second pass wrote again")
	}
	listing := h.Sh("nft list ruleset")
	for _, want := range []string{"198.18.249.0/25", "2001:db8:f9::/64", "100.64.249.0/25"} {
		if !strings.Contains(listing, want) {
			t.Errorf("the ruleset lacks %s", want)
		}
	}
}
