package plugin

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/lab"
)

var localhost = []netip.Addr{netip.MustParseAddr("127.0.0.1")}

// mapping is spelt as containerd spells it.
func mapping(protocol, hostIP string, hostPort, containerPort int) object {
	return object{"Protocol": protocol, "HostIP": hostIP, "HostPort": hostPort, "ContainerPort": containerPort}
}

func mappings(list ...object) object { return object{"portMappings": list} }

// wantHostPort returns the source addresses that the pod saw.
func wantHostPort(
	t *testing.T, from *lab.Host, transport lab.Transport, addrs []netip.Addr, port uint16,
) (seen []netip.Addr) {
	t.Helper()
	for _, addr := range addrs {
		source, err := from.Reach(transport, netip.AddrPortFrom(addr, port), lab.Patience)
		must(t, err)
		seen = append(seen, source)
	}
	return seen
}

func wantRefused(t *testing.T, from *lab.Host, addrs []netip.Addr, port uint16) {
	t.Helper()
	for _, addr := range addrs {
		if _, err := from.Reach(lab.TCP, netip.AddrPortFrom(addr, port), lab.Patience); !errors.Is(err,
			syscall.ECONNREFUSED) {
			t.Fatalf("%s port %d: got %v, want a refusal", addr, port, err)
		}
	}
}

func TestHostPortAnswersOutsideTheNodeOtherPodsAndItself(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	p := n.start(mappings(mapping("tcp", "", 8080, lab.EchoPort), mapping("UDP", "", 8080, lab.EchoPort),
		mapping("sctp", "", 9090, 9091)))
	other := n.start()
	for _, transport := range []lab.Transport{lab.TCP, lab.UDP} {
		wantEqual(t, wantHostPort(t, n.outside, transport, n.addrs, 8080), "[192.168.0.1 fd00:192:168::1]")
		wantEqual(t, wantHostPort(t, other.Host, transport, n.addrs, 8080), "[10.244.1.3 fd00:10:244:1::3]")
		wantEqual(t, wantHostPort(t, p.Host, transport, n.addrs, 8080), "[10.244.1.1 fd00:10:244:1::1]")
		wantHostPort(t, n.Host, transport, n.addrs, 8080)
		wantHostPort(t, n.Host, transport, localhost, 8080)
	}
	wantText(t, sh(n.Host, "nft -np list ruleset"), "132 . 9090 : 10.244.1.2 . 9091",
		"132 . 9090 : fd00:10:244:1::2 . 9091")
	wantRefused(t, n.outside, other.addrs, 8080) // only the node's addresses are captured
	wantRefused(t, n.Host, []netip.Addr{netip.IPv6Loopback()}, 8080)
	must(t, p.call("DEL"))
	wantRefused(t, n.outside, n.addrs, 8080)
}

func TestHostIPCapturesOnlyThatAddress(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	second := netip.MustParsePrefix("192.168.0.3/24")
	n.AddAddr("eth0", second)
	n.start(mappings(mapping("tcp", "192.168.0.3", 8080, lab.EchoPort), mapping("tcp", "0.0.0.0", 8081, lab.EchoPort)))
	n.start(mappings(mapping("tcp", "127.0.0.1", 8080, lab.EchoPort),
		mapping("tcp", "fd00:192:168::2", 8082, lab.EchoPort)))
	wantHostPort(t, n.outside, lab.TCP, []netip.Addr{second.Addr()}, 8080)
	wantHostPort(t, n.Host, lab.TCP, localhost, 8080)
	wantRefused(t, n.outside, n.addrs, 8080)
	wantHostPort(t, n.outside, lab.TCP, n.addrs[:1], 8081)
	wantRefused(t, n.outside, n.addrs[1:], 8081)
	wantHostPort(t, n.outside, lab.TCP, n.addrs[1:], 8082)
	wantRefused(t, n.outside, n.addrs[:1], 8082)
}

func TestHostPortDoesNotOpenTheNodesLoopback(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4)
	p := n.start(mappings(mapping("tcp", "", 8080, lab.EchoPort)))
	for client, port := range map[*lab.Host]uint16{p.Host: lab.EchoPort, n.outside: 8080} {
		sh(client, "echo 1 > /proc/sys/net/ipv4/conf/eth0/route_localnet; ip addr del 127.0.0.1/8 dev lo")
		if _, err := client.Reach(lab.TCP, netip.AddrPortFrom(localhost[0], port), 300*time.Millisecond); err == nil {
			t.Errorf("%s reached the node's 127.0.0.1", client.Name)
		}
	}
}

func TestDeadPodsHostPortDoesNotShadowANewPod(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	gone, stopped := n.newPod(), n.newPod()
	gone.extra["runtimeConfig"] = mappings(mapping("tcp", "", 8080, 1), mapping("tcp", "", 8083, 1))
	stopped.extra["runtimeConfig"] = mappings(mapping("tcp", "", 8081, 1), mapping("tcp", "192.168.0.2", 8082, 1))
	must(t, errors.Join(gone.add(), stopped.add()))
	gone.die()
	n.start(mappings(mapping("tcp", "", 8080, lab.EchoPort), mapping("tcp", "", 8081, lab.EchoPort),
		mapping("tcp", "", 8082, lab.EchoPort)))
	wantRefused(t, n.outside, n.addrs, 8083)
	for range 2 {
		for port := range uint16(3) {
			wantHostPort(t, n.outside, lab.TCP, n.addrs, 8080+port)
		}
		must(t, errors.Join(gone.call("DEL"), stopped.call("DEL")))
	}
}

func TestUDPSenderThatKeepsItsPortReachesTheReplacementPod(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	ports := mappings(mapping("udp", "", 5353, lab.EchoPort))
	p := n.start(ports)
	var senders []*lab.Session
	for _, addr := range n.addrs {
		s, err := n.outside.Dial(lab.UDP, netip.AddrPortFrom(addr, 5353), lab.Patience)
		must(t, err)
		defer s.Close()
		senders = append(senders, s)
	}
	// A flow to the same port of another machine is none of the plugin's business.
	n.outside.Serve(5353)
	wantHostPort(t, n.Host, lab.UDP, []netip.Addr{n.addrs[0].Prev()}, 5353)

	must(t, p.call("DEL"))
	for _, s := range senders {
		// This leaves an entry that leads to the node itself.
		if err := s.Exchange(lab.Patience); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("with no pod: got %v, want a refusal", err)
		}
	}
	p = n.start(ports)
	for _, s := range senders {
		must(t, s.Exchange(lab.Patience))
	}
	sh(p.Host, "ip link del eth0") // no DEL
	n.start(ports)
	for _, s := range senders {
		must(t, s.Exchange(lab.Patience))
	}

	flows, err := n.Netlink.ConntrackTableList(netlink.ConntrackTable, syscall.AF_INET)
	must(t, err)
	var destinations []string
	for _, flow := range flows {
		destinations = append(destinations, flow.Forward.DstIP.String())
	}
	wantText(t, strings.Join(destinations, " "), "192.168.0.1")
}

// CRI-O writes its own rules, and passes no portMappings. The next pod with that address would get the datagrams.
func TestDelEndsTheFlowsOfAHostPortThatCRIOServes(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4)
	p := n.start()
	sh(n.Host, `nft 'add table ip crio-hostports
		add chain ip crio-hostports prerouting { type nat hook prerouting priority dstnat; }
		add rule ip crio-hostports prerouting udp dport 5353 dnat to %s:%d'`, p.addrs[0], lab.EchoPort)
	sender, err := n.outside.Dial(lab.UDP, netip.AddrPortFrom(n.addrs[0], 5353), lab.Patience)
	must(t, err)
	defer sender.Close()

	must(t, p.call("DEL"))
	flows, err := n.Netlink.ConntrackTableList(netlink.ConntrackTable, syscall.AF_INET)
	must(t, err)
	for _, flow := range flows {
		if flow.Forward.DstPort == 5353 {
			t.Errorf("a flow still leads to the pod: %s", flow)
		}
	}
}

// A slow machine can only make the transfer slower, so this is no test of speed.
func TestBandwidthLimitHoldsWhateverBurstTheRuntimePasses(t *testing.T) {
	t.Parallel()
	const rate, size = 8e6, 500_000
	for name, limit := range map[string]object{
		"ingress, 2^31-1": {"IngressRate": rate, "IngressBurst": 1<<31 - 1},
		"egress, 2^32-1":  {"EgressRate": rate, "EgressBurst": uint64(1<<32 - 1)},
		"egress, tiny":    {"egressRate": rate, "egressBurst": 8},
		"ingress, none":   {"ingressRate": rate},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, range4)
			p := n.start(object{"bandwidth": limit})
			from, to, addr, link := n.Host, p.Host, p.addrs[0], p.hostLink()
			if strings.HasPrefix(name, "egress") {
				from, to, addr, link = p.Host, n.Host, n.addrs[0], "pwi"+link[3:]
			}
			wantText(t, sh(n.Host, "tc qdisc show dev %s", link), "rate 8Mbit")
			if took := transfer(t, from, to, addr, size); took.Seconds() < 0.8*size*8/rate {
				t.Errorf("%d bytes passed in %s", size, took)
			}
		})
	}
}

func transfer(t *testing.T, from, to *lab.Host, addr netip.Addr, size int64) time.Duration {
	t.Helper()
	var listener net.Listener
	var client net.Conn
	must(t, to.Do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(addr, 0).String())
		return err
	}))
	defer listener.Close()
	must(t, from.Do(func() (err error) {
		client, err = net.DialTimeout("tcp", listener.Addr().String(), lab.Patience)
		return err
	}))
	defer client.Close()
	server, err := listener.Accept()
	must(t, err)
	defer server.Close()
	start := time.Now()
	go func() { _, _ = client.Write(make([]byte, size)) }()
	must(t, server.SetDeadline(start.Add(lab.Patience)))
	_, err = io.CopyN(io.Discard, server, size)
	must(t, err)
	return time.Since(start)
}
