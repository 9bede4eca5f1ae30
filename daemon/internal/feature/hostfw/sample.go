package hostfw

import (
	"math"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/hostfw/simulate"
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
	serviceTraffic
)

// Ports that no rule is likely to name, and that are no NodePorts.
const (
	anySourcePort = 49731
	anyDestPort   = 28643
)

// anyClient is outside the cluster, in a range for documentation.
var anyClient = map[nft.Family]netip.Addr{
	nft.IPv4: netip.MustParseAddr("203.0.113.77"), nft.IPv6: netip.MustParseAddr("2001:db8:77::77"),
}

// sample is a packet that stands for a need.
type sample struct {
	need need
	simulate.Packet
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
func (n *Node) samples() (packets []sample) {
	veth := machine.Link{Name: owned.PodLinkPrefix + "0123456789ab", Index: math.MaxInt32}
	add := func(need need, in, out machine.Link, from, to netip.Addr) {
		if !from.IsValid() || !to.IsValid() {
			return
		}
		hook := nft.Input
		if need == podTraffic || need == serviceTraffic {
			hook = nft.Forward
		}
		packets = append(packets, sample{need, simulate.Packet{
			Hook: hook, In: in, Out: out, From: from, To: to,
			Protocol: unix.IPPROTO_TCP, SourcePort: anySourcePort, DestPort: anyDestPort,
			Translated: need == serviceTraffic,
		}})
	}
	var paths []machine.Link
	if n.Port != 0 {
		paths = append(paths, n.Overlay)
	}
	if n.Direct {
		paths = append(paths, n.Uplink)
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
			if n.Proxies && peerNode.IsValid() { // a NodePort whose endpoint is on the peer's own network
				add(serviceTraffic, n.Uplink, n.Uplink, anyClient[f], peerNode)
			}
			if n.Direct {
				add(podTraffic, n.Uplink, veth, peerNode, pod)
			}
		}
	}
	for _, peer := range n.Peers {
		if n.Port != 0 && peer.Endpoint.IsValid() && peer.Endpoint.BitLen() == n.Self.Endpoint.BitLen() {
			packets = append(packets, sample{overlayPort, simulate.Packet{
				Hook: nft.Input, In: n.Uplink, From: peer.Endpoint, To: n.Self.Endpoint,
				Protocol: unix.IPPROTO_UDP, SourcePort: anySourcePort, DestPort: n.Port,
				Untracked: n.Overlay.Name == owned.Tunnel,
			}})
		}
	}
	return packets
}
