package fastpath

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/podway/podway/internal/lab"
)

// packet is a slow and obvious model of a frame: its checksums are summed afresh.
type packet struct {
	macs      []byte
	from, to  netip.AddrPort
	transport lab.Transport
	ttl       uint8
	tcpFlags  uint8
	payload   []byte
}

const (
	ethernetSize = 14
	flagACK      = 0x10
)

func checksum(parts ...[]byte) []byte {
	data, sum := append(slices.Concat(parts...), 0), 0
	for ; len(data) > 1; data = data[2:] {
		sum += int(binary.BigEndian.Uint16(data))
	}
	return word(^((sum-1)%0xffff + 1))
}

func word(v int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(v)) }

func (p packet) frame() []byte {
	addrs := slices.Concat(p.from.Addr().AsSlice(), p.to.Addr().AsSlice())
	ports := slices.Concat(word(int(p.from.Port())), word(int(p.to.Port())))
	proto, checkAt, l4 := unix.IPPROTO_UDP, 6, slices.Concat(ports, word(8+len(p.payload)), word(0), p.payload)
	if p.transport == lab.TCP {
		proto, checkAt, l4 = unix.IPPROTO_TCP, 16,
			slices.Concat(ports, make([]byte, 8), []byte{5 << 4, p.tcpFlags}, make([]byte, 6), p.payload)
	}
	check := checksum(addrs, word(proto), word(len(l4)), l4)
	if p.transport == lab.UDP && bytes.Equal(check, word(0)) {
		check = word(0xffff)
	}
	copy(l4[checkAt:], check)
	if p.from.Addr().Is6() {
		return slices.Concat(p.macs, word(unix.ETH_P_IPV6), []byte{6 << 4, 0, 0, 0}, word(len(l4)),
			[]byte{byte(proto), p.ttl}, addrs, l4)
	}
	ip := slices.Concat([]byte{0x45, 0}, word(20+len(l4)), make([]byte, 4), []byte{p.ttl, byte(proto)}, word(0), addrs)
	copy(ip[10:], checksum(ip))
	return slices.Concat(p.macs, word(unix.ETH_P_IP), ip, l4)
}

// run hands the pod program a frame as if it came from a link. The kernel fails
// the run if the program spoils the sum that a NIC would have made of it.
func (r *rig) run(p *Path, link string, frame []byte) (out []byte, carried bool, err error) {
	const ifindexAt, checksumComplete, redirect = 40, 1 << 2, 7
	skb := make([]byte, ifindexAt+4)
	binary.NativeEndian.PutUint32(skb[ifindexAt:], uint32(r.Link(link).Attrs().Index))
	opts := ebpf.RunOptions{Data: frame, DataOut: make([]byte, len(frame)+256), Context: skb, Flags: checksumComplete}
	err = r.Do(func() error {
		verdict, err := p.programs.Pod.Run(&opts)
		if errors.Is(err, unix.EINVAL) { // that check came with Linux 6.11
			opts.Flags = 0
			verdict, err = p.programs.Pod.Run(&opts)
		}
		carried = verdict == redirect
		return err
	})
	return opts.DataOut, carried, err
}

// open starts a flow to a service and returns one of its packets, before and after the node.
func (r *rig) open(p *Path, transport lab.Transport, family int) (in, out packet) {
	s, err := r.pods[0].Dial(transport, services[family], lab.Patience)
	lab.Must(r.t, "dialling", err)
	r.t.Cleanup(func() { _ = s.Close() })
	mac := func(h *lab.Host, link string) net.HardwareAddr { return h.Link(link).Attrs().HardwareAddr }
	in = packet{
		macs: slices.Concat(mac(r.Host, "pwv1"), mac(r.pods[0], "eth0")), transport: transport, ttl: 64,
		tcpFlags: flagACK,
		from:     netip.MustParseAddrPort(s.LocalAddr().String()), to: services[family],
	}
	lab.Eventually(r.t, "the flow is carried", func() error {
		lab.Must(r.t, "exchanging", s.Exchange(lab.Patience))
		if _, carried, err := r.run(p, "pwv1", in.frame()); !carried {
			return errors.Join(errors.New("it is declined"), err)
		}
		return nil
	})

	out = in
	out.macs = slices.Concat(mac(r.pods[1], "eth0"), mac(r.Host, "pwv2"))
	flows, err := r.Netlink.ConntrackTableList(netlink.ConntrackTable,
		[...]netlink.InetFamily{unix.AF_INET, unix.AF_INET6}[family])
	lab.Must(r.t, "listing conntrack", err)
	for _, f := range flows {
		if f.Forward.SrcPort == in.from.Port() && (f.Forward.Protocol == unix.IPPROTO_TCP) == (transport == lab.TCP) {
			out.from, _ = netipx.FromStdAddr(f.Reverse.DstIP, int(f.Reverse.DstPort), "")
			out.to, _ = netipx.FromStdAddr(f.Reverse.SrcIP, int(f.Reverse.SrcPort), "")
		}
	}
	return in, out
}

func eachFlow(t *testing.T, test func(t *testing.T, r *rig, p *Path, in, out packet)) {
	t.Parallel()
	for _, transport := range []lab.Transport{lab.TCP, lab.UDP} {
		for family, name := range []string{"4", "6"} {
			t.Run(string(transport)+name, func(t *testing.T) {
				r := newRig(t)
				p := r.start()
				in, out := r.open(p, transport, family)
				test(t, r, p, in, out)
			})
		}
	}
}

func TestRewritingAgreesWithAFreshPacket(t *testing.T) {
	eachFlow(t, func(t *testing.T, r *rig, p *Path, in, out packet) {
		draws := rapid.SliceOfN(rapid.Byte(), 0, 1400)
		for seed := range 254 {
			in.ttl, in.payload = uint8(seed+2), draws.Example(seed)
			out.ttl, out.payload = in.ttl-1, in.payload
			if got, carried, err := r.run(p, "pwv1", in.frame()); err != nil || !carried ||
				!bytes.Equal(got, out.frame()) {
				t.Fatalf("carried is %v (%v)\n got %x\nwant %x", carried, err, got, out.frame())
			}
		}
	})
}

func TestUnusualPacketsAreLeftUntouched(t *testing.T) {
	eachFlow(t, func(t *testing.T, r *rig, p *Path, in, _ packet) {
		in.payload = make([]byte, 100)
		changed := func(change func(*packet)) []byte { p := in; change(&p); return p.frame() }
		poked := func(at int, b byte) []byte { f := in.frame(); f[ethernetSize+at] = b; return f }
		frames := map[string][]byte{
			"its last hop":        changed(func(p *packet) { p.ttl = 1 }),
			"too many bytes":      changed(func(p *packet) { p.payload = make([]byte, 1480) }),
			"another flow":        changed(func(p *packet) { p.to = netip.AddrPortFrom(p.to.Addr(), 81) }),
			"another host's MAC":  changed(func(p *packet) { p.macs = bytes.Repeat([]byte{2}, 12) }),
			"a missing end":       in.frame()[:100],
			"bytes after its end": append(in.frame(), 1, 2),
			"another IP version":  poked(0, 0x55),
		}
		if in.to.Addr().Is4() {
			frames["options"], frames["more fragments"], frames["a fragment offset"] = poked(0, 0x46), poked(6, 0x20),
				poked(7, 1)
		} else {
			frames["a fragment header"] = poked(6, unix.IPPROTO_FRAGMENT)
		}
		if in.transport == lab.TCP {
			for name, flags := range map[string]uint8{
				"SYN": flagACK | 2, "FIN and RST": flagACK | 5, "no ACK": 0,
			} {
				frames[name] = changed(func(p *packet) { p.tcpFlags = flags })
			}
		}
		usual := in.frame()
		declined := func(name, link string, frame []byte) {
			// The usual packet goes first, so that the program remembers the flow.
			if _, carried, err := r.run(p, "pwv1", usual); !carried {
				t.Fatalf("the usual packet is declined (%v)", err)
			}
			if got, carried, err := r.run(p, link, frame); err != nil || carried || !bytes.Equal(got, frame) {
				t.Errorf("a packet with %s: carried is %v (%v)\n got %x\nwant %x", name, carried, err, got, frame)
			}
		}
		for name, frame := range frames {
			declined(name, "pwv1", frame)
		}
		copy(in.macs, r.Link("pwv2").Attrs().HardwareAddr)
		declined("another pod's source", "pwv2", in.frame())
	})
}

// IPVS gives an entry another reply tuple without conntrack's NAT, and has to see every packet.
func TestAFlowThatIPVSTranslatesIsLeftToIt(t *testing.T) {
	r := newRig(t)
	p := r.start()
	in, _ := r.open(p, lab.UDP, 0)
	const fromPodsBothWays = "0x05000000"
	for i, to := range []string{"10.0.2.2:80", "10.96.0.9:80"} {
		in.from, in.to = netip.AddrPortFrom(in.from.Addr(), uint16(100+i)), netip.MustParseAddrPort(to)
		client, port := in.from.Addr().String(), strconv.Itoa(int(in.from.Port()))
		r.Run("conntrack", "-I", "-p", "udp", "-s", client, "-d", in.to.Addr().String(), "--sport", port,
			"--dport", "80", "-r", "10.0.2.2", "-q", client, "--reply-port-src", "80", "--reply-port-dst", port,
			"-t", "600", "-u", "SEEN_REPLY,ASSURED", "-m", fromPodsBothWays)
		if _, carried, err := r.run(p, "pwv1", in.frame()); err != nil || carried != (i == 0) {
			t.Errorf("a packet to %s: carried is %v (%v)", to, carried, err)
		}
	}
}
