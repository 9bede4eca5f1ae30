package attachment

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/netconf"
)

// listener is the node's side of a hostPort in one family. An unspecified
// address stands for all of the node's.
type listener struct {
	protocol netconf.Protocol
	at       netip.AddrPort
}

// portMap leads from listeners to pods.
type portMap map[listener]netip.AddrPort

func unspecified(like netip.Addr) netip.Addr { return netip.PrefixFrom(like, 0).Masked().Addr() }

// ports returns a pod's mappings, to its first address of each family.
func (r *Record) ports() portMap {
	ports := portMap{}
	for _, addr := range slices.Backward(r.Addrs) {
		for _, p := range r.HostPorts {
			at := cmp.Or(p.HostIP, unspecified(addr))
			if at.Is4() == addr.Is4() {
				ports[listener{p.Protocol, netip.AddrPortFrom(at, p.HostPort)}] = netip.AddrPortFrom(addr,
					p.ContainerPort)
			}
		}
	}
	return ports
}

// add lets a pod take over whatever would shadow its mappings. The scheduler
// puts no two pods with such ports on a node, so the earlier one is dead.
func (m portMap) add(r *Record) {
	ports := r.ports()
	if len(ports) == 0 {
		return
	}
	maps.DeleteFunc(m, func(l listener, _ netip.AddrPort) bool {
		_, covered := ports[listener{l.protocol, netip.AddrPortFrom(unspecified(l.at.Addr()), l.at.Port())}]
		return covered
	})
	maps.Copy(m, ports)
}

// of returns the mappings that lead to a pod.
func (m portMap) of(r *Record) []netconf.HostPort {
	var ports []netconf.HostPort
	for l, to := range m {
		if slices.Contains(r.Addrs, to.Addr()) {
			ports = append(ports, netconf.HostPort{
				Protocol: l.protocol, HostIP: l.at.Addr(), HostPort: l.at.Port(), ContainerPort: to.Port(),
			})
		}
	}
	slices.SortFunc(ports, func(a, b netconf.HostPort) int {
		return cmp.Or(cmp.Compare(a.HostPort, b.HostPort), cmp.Compare(a.Protocol, b.Protocol),
			a.HostIP.Compare(b.HostIP))
	})
	return ports
}

// sets returns a family's mappings with and without a hostIP, and the source
// and destination of a pod that reaches itself.
func (m portMap) sets(f nft.Family) (bound, wild, hairpin nft.Set) {
	addr, proto, port := f.AddrType(), nftables.TypeInetProto, nftables.TypeInetService
	target := []nftables.SetDatatype{addr, port}
	bound = nft.Set{Name: "bound" + f.String(), Key: []nftables.SetDatatype{addr, proto, port}, Value: target}
	wild = nft.Set{Name: "any" + f.String(), Key: []nftables.SetDatatype{proto, port}, Value: target}
	hairpin = nft.Set{Name: "hairpin" + f.String(), Key: []nftables.SetDatatype{addr, addr}}
	for l, to := range m {
		if nft.FamilyOf(to.Addr()) != f {
			continue
		}
		pod := nft.Addr(to.Addr())
		e := nft.Element{
			Key:   nft.Concat(nft.Proto(l.protocol.Number()), nft.Port(l.at.Port())),
			Value: nft.Concat(pod, nft.Port(to.Port())),
		}
		if l.at.Addr().IsUnspecified() {
			wild.Elements = append(wild.Elements, e)
		} else {
			e.Key = nft.Addr(l.at.Addr()) + e.Key
			bound.Elements = append(bound.Elements, e)
		}
		hairpin.Elements = append(hairpin.Elements, nft.Element{Key: pod + pod})
	}
	return bound, wild, hairpin
}

// readPorts returns the mappings that are in force.
func readPorts() (portMap, error) {
	ports := portMap{}
	for _, f := range nft.Families {
		bound, wild, _ := ports.sets(f)
		for _, name := range []string{bound.Name, wild.Name} {
			elements, err := readSet(name)
			if err != nil {
				return nil, fmt.Errorf("reading the hostPorts in force: %w", err)
			}
			for _, e := range elements {
				ports.decode(e.Key, e.Val)
			}
		}
	}
	return ports, nil
}

// decode is the opposite of sets.
func (m portMap) decode(key, value []byte) {
	if len(key) < 8 || len(value) < 8 {
		return
	}
	key, hostIP := key[len(key)-8:], key[:len(key)-8]
	pod, ok := netip.AddrFromSlice(value[:len(value)-4])
	at := cmp.Or(ips.Addr(hostIP), unspecified(pod))
	for _, protocol := range []netconf.Protocol{netconf.TCP, netconf.UDP, netconf.SCTP} {
		if ok && protocol.Number() == key[0] {
			l := listener{protocol, netip.AddrPortFrom(at, binary.BigEndian.Uint16(key[4:]))}
			m[l] = netip.AddrPortFrom(pod, binary.BigEndian.Uint16(value[len(value)-4:]))
		}
	}
}
