package fastpath

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
)

// MAC is an Ethernet address.
type MAC [6]byte

// TunnelEnd is a node's tunnel device, and the address of its outer packets.
type TunnelEnd struct {
	MAC  MAC
	Addr netip.Addr
}

// ownEnd and peer are laid out as in bpf/tunnel.h.
type ownEnd struct {
	Source           [16]byte
	MAC              MAC
	FirstPort, Ports uint16
	V6               uint16
}

type peer struct {
	Endpoint [16]byte
	_        [24]byte // the programs' own
}

func leftAligned(addr netip.Addr) (b [16]byte) {
	copy(b[:], addr.AsSlice())
	return b
}

// serveTunnel lets the programs wrap and unwrap packets themselves, where they can do as the device does.
func (p *Path) serveTunnel(want Desired, found links) error {
	sysctls, v6 := sysctl.Dir(p.sysctlDir), want.Own.Addr.Is6()
	own, hashPolicy := ownEnd{Source: leftAligned(want.Own.Addr), MAC: want.Own.MAC}, "ipv4/fib_multipath_hash_policy"
	if v6 {
		own.V6, hashPolicy = 1, "ipv6/fib_multipath_hash_policy"
	}
	// The programs know one next hop for a peer.
	policy := sysctls.Get(hashPolicy)
	spreadsByPort := policy != "" && policy != "0"
	noTunnel := found.tunnel == 0 && found.egressTunnel == 0
	if found.uplink == 0 || noTunnel || !want.Own.Addr.IsValid() || spreadsByPort || !hasTCX() {
		p.proof.close()
		return errors.Join(p.programs.peers.write(p.programs.Peers, nil), p.programs.OwnEnd.Set(own))
	}

	var lastPort uint16
	_, err := fmt.Sscan(sysctls.Get("ipv4/ip_local_port_range"), &own.FirstPort, &lastPort)
	if err != nil {
		return fmt.Errorf("reading ip_local_port_range: %w", err)
	}
	own.Ports = lastPort - own.FirstPort
	peers := map[MAC]peer{}
	for _, end := range want.Peers {
		if end.Addr.Is6() == v6 {
			peers[end.MAC] = peer{Endpoint: leftAligned(end.Addr)}
		}
	}
	return errors.Join(
		p.programs.OwnEnd.Set(own),
		p.programs.peers.write(p.programs.Peers, peers),
		p.proof.attach(p.programs.Proof, found.uplink),
	)
}

// proof is the program on the uplink's egress. It ends with the daemon, so that
// no release that does not know it has to remove it. The device then serves.
type proof struct {
	link   link.Link
	uplink int
}

func (p *proof) attach(program *ebpf.Program, uplink int) error {
	if p.uplink == uplink {
		return nil
	}
	p.close()
	// First, so that it sees a packet before other programs have changed it.
	attached, err := link.AttachTCX(link.TCXOptions{
		Interface: uplink, Program: program, Attach: ebpf.AttachTCXEgress, Anchor: link.Head(),
	})
	if err != nil {
		return fmt.Errorf("attaching to the uplink's egress: %w", err)
	}
	*p = proof{attached, uplink}
	return nil
}

func (p *proof) close() {
	if p.link != nil {
		_ = p.link.Close()
	}
	*p = proof{}
}
