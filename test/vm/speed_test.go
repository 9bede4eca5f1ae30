//go:build vm

package vm

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// TestMeasureKernelWireGuardAgainstTheTunnel is a benchmark: it logs ratios, and sets no target. It counts by the
// wall clock, since kernel threads do the encrypting.
func TestMeasureKernelWireGuardAgainstTheTunnel(t *testing.T) {
	const rounds, sampleTime = 7, 500 * time.Millisecond
	plain := testkit.NewFileCluster(t, twoNodes(t)).Start()
	connect := func(c *testkit.Cluster) net.Conn {
		pods := c.AddPods()
		testkit.WaitPromises(t, pods)
		for _, n := range c.Nodes {
			testkit.WaitStatus(t, n, "has the fast path", func(s testkit.DaemonStatus) bool {
				return s.FastPath.State == "on"
			})
		}
		s, err := pods[0].Dial(lab.TCP, netip.AddrPortFrom(pods[1].Addrs[0], lab.EchoPort), lab.Patience)
		lab.Must(t, "connecting", err)
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
	tunnelled, encrypted := connect(plain), connect(startEncrypted(t))
	echoesPerSecond := func(conn net.Conn, size int) float64 {
		data, count, start := make([]byte, size), 0, time.Now()
		_ = conn.SetDeadline(start.Add(lab.Patience))
		for ; time.Since(start) < sampleTime; count++ {
			_, err := conn.Write(data)
			lab.Must(t, "sending", err)
			_, err = io.ReadFull(conn, data)
			lab.Must(t, "receiving", err)
		}
		return float64(count) / time.Since(start).Seconds()
	}
	for _, size := range []int{1, 64 << 10} {
		var ratios []float64
		for range rounds {
			ratios = append(ratios, echoesPerSecond(encrypted, size)/echoesPerSecond(tunnelled, size))
		}
		slices.Sort(ratios)
		t.Logf("echoes of %d bytes, encrypted as a share of tunnelled: %.2f (%.2f to %.2f)", size, ratios[rounds/2],
			ratios[0], ratios[rounds-1])
	}
}
