package fastpath

import (
	"testing"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestGoldenRuleset(t *testing.T) {
	t.Parallel()
	node, writer := lab.NewHost(t, "node"), nft.NewWriter(owned.FastPathTable)
	defer writer.Close()
	lab.Must(t, "writing the table", node.Do(func() error {
		_, err := writer.Apply(grants(Desired{Uplink: "eth0", Tunnel: owned.Tunnel, TunnelPort: 4789}))
		return err
	}))
	testkit.GoldenRuleset(t, node, owned.FastPathTable, owned.FastPathTable)
}
