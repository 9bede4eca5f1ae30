package network

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// tunnelPacket is a VXLAN payload that carries the lab's text from one pod address to another.
func tunnelPacket(to *lab.Pod, from netip.Addr) []byte {
	ip := []byte{0x45, 0, 0, byte(28 + len(lab.Payload)), 0, 0, 0, 0, 64, 17, 0, 0}
	ip = append(append(ip, from.AsSlice()...), to.Addrs[0].AsSlice()...)
	binary.BigEndian.PutUint16(ip[10:], checksum(ip))
	packet := append([]byte{8, 0, 0, 0, 0, 0, 112, 0}, to.Node.Link(tunnel).Attrs().HardwareAddr...)
	packet = append(append(packet, 2, 0, 0, 0, 0, 1, 8, 0), ip...)
	return append(append(packet, 0, 9, 0, 9, 0, byte(8+len(lab.Payload)), 0, 0), lab.Payload...)
}

func TestTunnelPacketsAreAcceptedOnlyFromNodes(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	target := pods[0]
	arrives := func(from *lab.Host, endpoint netip.Addr) bool {
		capture := testkit.StartCapture(t, target.Host)
		lab.Must(t, "sending", from.Do(func() error {
			conn, err := net.Dial("udp", netip.AddrPortFrom(endpoint, 4789).String())
			if err == nil {
				defer conn.Close()
				_, err = conn.Write(tunnelPacket(target, netip.MustParseAddr("10.244.3.99")))
			}
			return err
		}))
		_, err := from.Reach(lab.UDP, echo(target.Node.Addrs[0]), lab.Patience) // follows it on the same way
		lab.Must(t, "reaching the node", err)
		return capture.Count(testkit.From(netip.MustParsePrefix("10.244.3.99/32"))) > 0
	}
	endpoint := target.Node.Addrs[0]
	if !arrives(c.Nodes[2].Host, endpoint) {
		t.Fatal("a node's packet did not arrive, so this test shows nothing")
	}
	for _, from := range []*lab.Host{c.Outside, c.Nodes[0].AddPod("neighbour").Host, pods[1].Host, pods[2].Host} {
		if arrives(from, endpoint) {
			t.Errorf("a tunnel packet from %s was accepted", from.Name)
		}
	}
	// To an address that is no Node's, a pod's packet is masqueraded to its node's.
	second := netip.MustParsePrefix("192.168.1.99/24")
	target.Node.AddAddr(uplink, second)
	if arrives(pods[1].Host, second.Addr()) {
		t.Error("a pod's tunnel packet was accepted under its node's address")
	}
}

func TestStrictReversePathFilterStillHoldsForOtherSources(t *testing.T) {
	t.Parallel()
	c, _ := threeNodes(t)
	n := c.Nodes[0]
	// The node would answer 198.51.100.7 on another link than the LAN.
	n.Sh("ip link add other type veth peer name other-end; ip link set other up; ip link set other-end up; ip route " +
		"add 198.51.100.0/24 dev other")
	c.Router.AddAddr("lo", netip.MustParsePrefix("198.51.100.7/32"))
	c.Router.Sh("ip route add 192.168.1.11 dev near src 198.51.100.7; ip neigh replace 192.168.1.11 dev near lladdr " +
		n.Link(uplink).Attrs().HardwareAddr.String())
	n.Run("nft", "table ip watch { counter seen {}; chain in { type filter hook input priority 0; ip saddr "+
		"198.51.100.7 counter name seen; }; }")
	dropped := func() bool {
		_, _ = c.Router.Reach(lab.UDP, echo(n.Addrs[0]), brief)
		return strings.Contains(n.Sh("nft list counter ip watch seen"), "packets 0 ")
	}
	for _, when := range []string{"at first", "after a restart"} {
		if !dropped() {
			t.Fatalf("%s, a packet passed that a strict filter drops", when)
		}
		restart(c, n)
	}
	n.Sh("ip route del 198.51.100.0/24")
	if dropped() {
		t.Error("the packet is dropped although the way back is the same")
	}
}
