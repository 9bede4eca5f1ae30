package hostfw

import (
	"math"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// need is a kind of traffic that has to pass.
type need int

const (
	podTraffic need = iota
	podsToNode
	overlayPort
)

// Conntrack states, as bits. nftables and xtables differ only in "untracked".
const (
	stateNew         = 1 << 3
	stateUntracked   = 1 << 6
	xtStateUntracked = 1 << 8
)

// Ports that no rule is likely to name, and that are no NodePorts.
const (
	anySourcePort = 49731
	anyDestPort   = 28643
)

// packet is the first of a connection.
type packet struct {
	need     need
	in, out  machine.Link
	from, to netip.Addr
	protocol uint8
	port     uint16
	// untracked is true of the tunnel's packets, which "ct state new" does not match.
	untracked bool
}

func (p *packet) family() nft.Family { return nft.FamilyOf(p.from) }

func (p *packet) hook() hook {
	if p.need == podTraffic {
		return forward
	}
	return input
}

func (n *Node) podRanges(f nft.Family) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(n.PodRanges), func(r netip.Prefix) bool {
		return nft.FamilyOf(r.Addr()) != f
	})
}

// addrs returns the node's address and a pod's, either of which may be zero.
func (m Member) addrs(f nft.Family) (node, pod netip.Addr) {
	for _, a := range m.Addrs {
		if a.IsValid() && nft.FamilyOf(a) == f && !node.IsValid() {
			node = a
		}
	}
	for _, r := range m.Ranges {
		if nft.FamilyOf(r.Addr()) == f {
			pod = owned.NodeAddr(r).Next()
		}
	}
	return node, pod
}

// samples returns a packet for each way that the cluster's traffic takes through this node.
func (n *Node) samples() (packets []packet) {
	veth := machine.Link{Name: owned.PodLinkPrefix + "0123456789ab", Index: math.MaxInt32}
	add := func(need need, in, out machine.Link, from, to netip.Addr) {
		if from.IsValid() && to.IsValid() {
			packets = append(packets, packet{
				need: need, in: in, out: out, from: from, to: to, protocol: unix.IPPROTO_TCP, port: anyDestPort,
			})
		}
	}
	var paths []machine.Link
	if n.Port != 0 {
		paths = append(paths, n.Overlay)
	}
	if n.Direct {
		paths = append(paths, n.Underlay)
	}
	for _, f := range nft.Families {
		node, pod := n.Self.addrs(f)
		if !pod.IsValid() {
			continue
		}
		add(podTraffic, veth, veth, pod, pod.Next())
		add(podsToNode, veth, machine.Link{}, pod, node)
		for _, peer := range n.Peers {
			peerNode, peerPod := peer.addrs(f)
			for _, path := range paths {
				add(podTraffic, veth, path, pod, peerPod)
				add(podTraffic, path, veth, peerPod, pod)
				add(podsToNode, path, machine.Link{}, peerPod, node)
			}
			if n.Direct {
				add(podTraffic, n.Underlay, veth, peerNode, pod)
			}
		}
	}
	for _, peer := range n.Peers {
		if n.Port != 0 && peer.Endpoint.IsValid() && peer.Endpoint.BitLen() == n.Self.Endpoint.BitLen() {
			packets = append(packets, packet{
				need: overlayPort, in: n.Underlay, from: peer.Endpoint, to: n.Self.Endpoint,
				protocol: unix.IPPROTO_UDP, port: n.Port, untracked: n.Overlay.Name == owned.Tunnel,
			})
		}
	}
	return packets
}
