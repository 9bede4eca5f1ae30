package policy

import (
	"cmp"
	"net/netip"
	"slices"
)

// A node sees both real ends of its pod's connection only if it translates that
// connection itself. So it does, also where the pod dials another node's NodePort
// or hostPort.

// HostPort is a port of a pod's node that leads to the pod.
type HostPort struct {
	Protocol Protocol
	// HostIP is not valid if the port is on all of the node's addresses.
	HostIP              netip.Addr
	Port, ContainerPort uint16
}

// NodePort is a port of every node that leads to a Service, in one family.
type NodePort struct {
	Protocol  Protocol
	Port      uint16
	ClusterIP netip.AddrPort
	// InternalLocal says that the ClusterIP has only the endpoints on the client's node.
	InternalLocal bool
}

// Translation sends the connections to one port of another node somewhere else.
type Translation struct {
	// From has no address if it stands for a port of all other nodes.
	From     netip.AddrPort
	Protocol Protocol
	To       netip.AddrPort
}

// compareFrom calls two translations equal if they take the same connections.
func compareFrom(a, b Translation) int {
	return cmp.Or(a.From.Compare(b.From), cmp.Compare(a.Protocol, b.Protocol),
		cmp.Compare(a.To.Addr().BitLen(), b.To.Addr().BitLen()))
}

func compareTranslations(a, b Translation) int { return cmp.Or(compareFrom(a, b), a.To.Compare(b.To)) }

// NodeAddresses are the nodes' addresses, and where their ports lead. Each list is sorted.
type NodeAddresses struct {
	// Own are this node's addresses that pods reach without masquerade.
	Own []netip.Addr
	// Others are all addresses of other nodes, but for those that several nodes report.
	Others []netip.Addr
	// External are those of Others that pods reach with masquerade.
	External             []netip.Addr
	NodePorts, HostPorts []Translation
}

func (n NodeAddresses) without(other NodeAddresses) NodeAddresses {
	return NodeAddresses{
		Own:       subtract(n.Own, other.Own, netip.Addr.Compare),
		Others:    subtract(n.Others, other.Others, netip.Addr.Compare),
		External:  subtract(n.External, other.External, netip.Addr.Compare),
		NodePorts: subtract(n.NodePorts, other.NodePorts, compareTranslations),
		HostPorts: subtract(n.HostPorts, other.HostPorts, compareTranslations),
	}
}

func nodeAddressesOf(cluster Cluster, self string) (n NodeAddresses) {
	reporters := make(map[netip.Addr]int, len(cluster.Nodes))
	for _, node := range cluster.Nodes {
		for _, addr := range node.reported() {
			reporters[addr]++
		}
	}
	contested := func(a netip.Addr) bool { return reporters[a] > 1 }
	byNode := make(map[string][]netip.Addr, len(cluster.Nodes))
	for _, node := range cluster.Nodes {
		if node.Name == self {
			n.Own = slices.SortedFunc(slices.Values(node.Addrs), netip.Addr.Compare)
			continue
		}
		byNode[node.Name] = slices.DeleteFunc(node.reported(), contested)
		n.Others = append(n.Others, byNode[node.Name]...)
		n.External = append(n.External, node.External...)
	}
	n.External = slices.DeleteFunc(n.External, contested)
	slices.SortFunc(n.External, netip.Addr.Compare)
	slices.SortFunc(n.Others, netip.Addr.Compare)
	n.NodePorts = nodePortTranslations(cluster.NodePorts, n.Own)
	n.HostPorts = hostPortTranslations(cluster.Pods, byNode)
	return n
}

// nodePortTranslations leave the choice of an endpoint to this node's proxy.
func nodePortTranslations(ports []NodePort, own []netip.Addr) (translations []Translation) {
	for _, port := range ports {
		to := port.ClusterIP
		if port.InternalLocal { // this node's NodePort has all endpoints
			i := slices.IndexFunc(own, func(a netip.Addr) bool { return a.Is4() == to.Addr().Is4() })
			if i < 0 {
				continue
			}
			to = netip.AddrPortFrom(own[i], port.Port)
		}
		translations = append(translations, Translation{netip.AddrPortFrom(netip.Addr{}, port.Port), port.Protocol, to})
	}
	slices.SortFunc(translations, compareTranslations)
	return slices.CompactFunc(translations, func(a, b Translation) bool { return compareFrom(a, b) == 0 })
}

// hostPortTranslations take only addresses of the pod's own node, whatever hostIP the pod names.
func hostPortTranslations(pods []*Pod, byNode map[string][]netip.Addr) (translations []Translation) {
	type key struct {
		from     netip.AddrPort
		protocol Protocol
	}
	type claim struct {
		pod *Pod
		to  netip.AddrPort
	}
	claims := map[key]claim{}
	for _, pod := range pods {
		for _, port := range pod.HostPorts {
			for _, nodeAddr := range byNode[pod.Node] {
				i := slices.IndexFunc(pod.Addrs, func(a netip.Addr) bool { return a.Is4() == nodeAddr.Is4() })
				if i < 0 || !port.isOn(nodeAddr) {
					continue
				}
				k := key{netip.AddrPortFrom(nodeAddr, port.Port), port.Protocol}
				if rival, taken := claims[k]; !taken || pod.outranks(rival.pod) {
					claims[k] = claim{pod, netip.AddrPortFrom(pod.Addrs[i], port.ContainerPort)}
				}
			}
		}
	}
	for k, c := range claims {
		translations = append(translations, Translation{k.from, k.protocol, c.to})
	}
	slices.SortFunc(translations, compareTranslations)
	return translations
}

func (p HostPort) isOn(nodeAddr netip.Addr) bool {
	if p.HostIP.IsUnspecified() {
		return p.HostIP.Is4() == nodeAddr.Is4()
	}
	return !p.HostIP.IsValid() || p.HostIP == nodeAddr
}
