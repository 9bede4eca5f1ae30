package network

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// forward does on a node what kube-proxy does for a NodePort whose traffic policy is Local.
func forward(n *lab.Node, port int, to *lab.Pod) {
	n.Run("nft", fmt.Sprintf(`table inet proxy { chain in { type nat hook prerouting priority dstnat
		meta nfproto ipv4 tcp dport %[1]d dnat ip to %[2]s
		meta nfproto ipv6 tcp dport %[1]d dnat ip6 to %[3]s
	}; }`, port, echo(to.Addrs[0]), echo(to.Addrs[1])))
}

func TestPeerNodesConnectionToANodePortIsAnsweredOnTheUnderlay(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	forward(c.Nodes[0], 30000, pods[0])
	c.Nodes[0].Run("nft", `table inet watch { counter answers {}
		chain out { type filter hook postrouting priority 0; oifname pw-vxlan meta l4proto tcp counter name answers; }
	}`)
	for family, addr := range c.Nodes[0].Addrs {
		wantSeen(t, c.Nodes[2].Host, netip.AddrPortFrom(addr, 30000), c.Nodes[2].Addrs[family])
	}
	if out := c.Nodes[0].Sh("nft list counter inet watch answers"); !strings.Contains(out, "packets 0 ") {
		t.Errorf("answers took the tunnel: %s", out)
	}
}

func TestRemotePodThatIsSentOnToAThirdNodeGetsItsAnswer(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	forward(c.Nodes[0], 30000, pods[1])
	forward(c.Nodes[0], 30001, pods[0])
	for family, addr := range c.Nodes[0].Addrs {
		if _, err := pods[2].Reach(lab.TCP, netip.AddrPortFrom(addr, 30000), lab.Patience/4); err != nil {
			t.Error(err)
		}
		wantSeen(t, pods[2].Host, netip.AddrPortFrom(addr, 30001), pods[2].Addrs[family])
	}
}

func TestTunnelPacketThatCarriesKubeProxysMarkIsNotMasqueradedAgain(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t, "--fast-path=false")
	// Like an old kube-proxy, this leaves the mark on.
	c.Nodes[0].Run("nft", `table ip proxy { counter outer {}
		chain out { type filter hook output priority mangle; ip daddr 10.244.3.0/24 meta mark set 0x4000; }
		chain post { type nat hook postrouting priority srcnat; udp dport 4789 counter name outer
		meta mark & 0x4000 != 0 masquerade fully-random; }
	}`)
	lab.Must(t, "reaching a pod", c.Nodes[0].ReachUntranslated(pods[2].Addrs[0], lab.Patience/4))
	if out := c.Nodes[0].Sh("nft list counter ip proxy outer"); !strings.Contains(out, "packets 0 ") {
		t.Errorf("the NAT chain saw tunnel packets: %s", out)
	}
}

func TestInvalidPacketOfAMasqueradedFlowNeverShowsThePodsAddress(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t, "--fast-path=false")
	pod := pods[0]
	capture := testkit.StartCapture(t, c.Near.Host)
	session, err := pod.Dial(lab.TCP, echo(c.OutsideAddrs[0]), lab.Patience)
	lab.Must(t, "connecting", err)
	defer session.Close()
	_, portText, _ := net.SplitHostPort(session.LocalAddr().String())
	port, _ := strconv.Atoi(portText)
	var raw net.Conn
	lab.Must(t, "opening a raw socket", pod.Do(func() (err error) {
		raw, err = net.Dial("ip4:tcp", c.OutsideAddrs[0].String())
		return err
	}))
	defer raw.Close()
	const ack, finAck, rst = 0x10, 0x11, 0x04
	for quarter := range uint32(4) { // at least three of these lie far outside the window
		for _, flags := range []byte{ack, finAck, rst} {
			_, err := raw.Write(segment(pod.Addrs[0], c.OutsideAddrs[0], uint16(port), quarter<<30, flags))
			lab.Must(t, "sending", err)
			// of a flow that conntrack forgot
			_, err = raw.Write(segment(pod.Addrs[0], c.OutsideAddrs[0], uint16(port)^1, quarter<<30, finAck))
			lab.Must(t, "sending", err)
		}
	}
	wantSeen(t, pod.Host, echo(c.OutsideAddrs[0]), pod.Node.Addrs[0])
	if n := capture.Count(testkit.From(netip.PrefixFrom(pod.Addrs[0], 32))); n > 0 {
		t.Errorf("%d packets left with the pod's address", n)
	}
}

func segment(from, to netip.Addr, port uint16, seq uint32, flags byte) []byte {
	b := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, port), lab.EchoPort)
	b = append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, seq), seq), 5<<4, flags, 0xff, 0xff, 0, 0,
		0, 0)
	binary.BigEndian.PutUint16(b[16:], checksum(from.AsSlice(), to.AsSlice(), []byte{0, 6, 0, byte(len(b))}, b))
	return b
}

func checksum(parts ...[]byte) uint16 {
	var sum uint32
	for _, part := range parts {
		for i := 0; i < len(part); i += 2 {
			sum += uint32(binary.BigEndian.Uint16(part[i:]))
		}
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
