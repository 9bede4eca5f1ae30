package network

import (
	"net/netip"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const permissive = "--encryption=permissive"

func TestEncryptionGoesOnAndOffNodeByNodeWithNoOutage(t *testing.T) {
	t.Parallel()
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start()
	pods := c.AddPods()
	waitTalk(t, pods)
	var sessions []*lab.Session
	for _, pair := range [][2]*lab.Pod{{pods[0], pods[1]}, {pods[2], pods[0]}} {
		for _, to := range []netip.Addr{pair[1].Addrs[0], pair[1].Addrs[1], pair[1].Node.Addrs[0], c.OutsideAddrs[0]} {
			session, err := pair[0].Dial(lab.TCP, echo(to), lab.Patience)
			lab.Must(t, "connecting", err)
			defer session.Close()
			sessions = append(sessions, session)
		}
	}
	// After each node's restart the cluster is mixed, and stays so until all traffic has passed.
	roll := func(flag string) {
		for _, n := range c.Nodes {
			restart(c, n, flag)
			waitTalk(t, pods)
			for _, session := range sessions {
				lab.Must(t, "using an old connection after "+flag+" on "+n.Name, session.Exchange(lab.Patience))
			}
		}
	}
	waitProved := func() {
		for _, n := range c.Nodes {
			testkit.WaitStatus(t, n, "has proved every peer", func(s testkit.DaemonStatus) bool {
				return s.Encryption.NotProved == 0 && s.Encryption.OnlyEncrypted == 0 && s.Peers["wireguard"] == 2
			})
		}
	}

	allow := block(c, 51871)
	roll(permissive)
	testkit.WaitStatus(t, c.Nodes[0], "encrypts to the one peer that it can", func(s testkit.DaemonStatus) bool {
		return s.Encryption.NotProved == 1 && s.Peers["wireguard"] == 1 && s.Peers["vxlan"] == 1
	})
	allow()
	waitProved()
	roll(encrypt)
	wantSecret(t, c, func() { waitTalk(t, pods) })
	roll(permissive)
	waitProved()
	roll("--encryption=off")
	for _, n := range c.Nodes {
		testkit.WaitWell(t, n)
	}
}
