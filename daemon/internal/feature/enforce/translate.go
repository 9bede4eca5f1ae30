package enforce

import (
	"net/netip"

	"github.com/google/nftables"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// These chains see to it that a pod's connection is translated on the pod's own
// node and keeps the pod's address. Both nodes then judge its real two ends.

func ownAddrsSet(f nft.Family) string      { return "own-addresses" + f.String() }
func otherNodesSet(f nft.Family) string    { return "other-nodes" + f.String() }
func externalSet(f nft.Family) string      { return "external-addresses" + f.String() }
func nodePortAddrsMap(f nft.Family) string { return "node-port-addresses" + f.String() }
func nodePortPortsMap(f nft.Family) string { return "node-port-ports" + f.String() }
func hostPortsMap(f nft.Family) string     { return "host-ports" + f.String() }

type datatypes = []nftables.SetDatatype

func (b *builder) otherNodes(f nft.Family) string {
	return b.set(nft.Set{Name: otherNodesSet(f)}, f.AddrType())
}

var onlyPods = nft.Join(notFromPod, nft.Return(), nft.Comment("not from a pod of this node"))

// nodePortChain hands a connection to another node's NodePort to this node's kube-proxy.
// A connection is translated only once, so the chain does not translate. It addresses
// the first packet to the ClusterIP, and kube-proxy's rules then match that. Conntrack
// has noted the dialled address by then, and translates all later packets from it.
func (b *builder) nodePortChain() {
	rules := []nft.Rule{onlyPods}
	port := nft.Fields(nft.L4Proto, nft.DestPort)
	key := datatypes{nftables.TypeInetProto, nftables.TypeInetService}
	for _, f := range nft.Families {
		addrs := b.set(nft.Set{Name: nodePortAddrsMap(f), Value: datatypes{f.AddrType()}}, key...)
		ports := b.set(nft.Set{Name: nodePortPortsMap(f), Value: datatypes{nftables.TypeInetService}}, key...)
		rules = append(rules, nft.Join(f.Match(), f.Dest().In(b.otherNodes(f)),
			port.Map(addrs), f.SetDest(), port.Map(ports), nft.SetDestPort(),
			nft.Comment("this node chooses the endpoint for another node's NodePort")))
	}
	b.chain("node-ports", nft.NATHook(nft.Prerouting, owned.PriorityPolicyNodePorts), rules...)
}

// hostPortChain is met only by connections that no proxy has translated.
//
// The hostPort's own node judges ingress rightly if it sees the client. So a connection is
// translated here only if it has an egress policy to meet, or would else be masqueraded.
// All others need no daemon to follow a replaced pod.
func (b *builder) hostPortChain() {
	rules := []nft.Rule{onlyPods}
	for _, f := range nft.Families {
		others := b.otherNodes(f)
		readdressed := nft.Join(f.Match(), f.DialledAddr().In(others), f.Dest().NotIn(others))
		for _, protocol := range portProtocols {
			rules = append(rules, nft.Join(readdressed, isProtocol(protocol), f.DNATAsAddressed(),
				nft.Comment("IPVS comes later, so conntrack must learn where the packet now goes")))
		}
		hostPorts := b.set(nft.Set{Name: hostPortsMap(f), Value: datatypes{f.AddrType(), nftables.TypeInetService}},
			f.AddrType(), nftables.TypeInetProto, nftables.TypeInetService)
		translate := nft.Join(nft.Fields(f.Dest(), nft.L4Proto, nft.DestPort).Map(hostPorts), f.DNAT())
		for _, pods := range []string{isolatedSet(policy.Egress), subjectsSet(policy.Egress)} {
			rules = append(rules, nft.Join(f.Match(), nft.InName.In(b.set(nft.Set{Name: pods}, nftables.TypeIFName)),
				translate, nft.Comment("egress policy must see the pod behind another node's hostPort")))
		}
		rules = append(rules, nft.Join(f.Match(), f.Dest().In(b.set(nft.Set{Name: externalSet(f)}, f.AddrType())),
			translate, nft.Comment("masquerade would hide the client from the pod behind this hostPort")))
	}
	b.baseChain("host-ports", nft.NATHook(nft.Prerouting, owned.PriorityPolicyHostPorts), rules)
}

// keepSourceChain undoes kube-proxy's wish to masquerade. Replies to a pod pass its node in any
// case. What leaves the cluster is still masqueraded, as all of a pod's traffic is.
func (b *builder) keepSourceChain() {
	b.chain("keep-source", nft.NATHook(nft.Postrouting, owned.PriorityPolicyKeepSource),
		nft.Join(nft.Mark.HasNone(owned.MarkMasquerade), nft.Return(), nft.Comment("no proxy wants to masquerade it")),
		nft.Join(b.toItself(), nft.Return(), nft.Comment("a pod that reaches itself needs masquerade")),
		nft.Join(fromPod, nft.ClearMark(owned.MarkMasquerade), nft.Comment("the backend's node must see the pod")))
}

func (c contents) addNodeAddresses(n policy.NodeAddresses) {
	add := func(set, key, value string) { c[set] = append(c[set], nft.Element{Key: key, Value: value}) }
	for _, f := range nft.Families {
		c[ownAddrsSet(f)] = addrElements(n.Own, f)
		c[otherNodesSet(f)] = addrElements(n.Others, f)
		c[externalSet(f)] = addrElements(n.External, f)
	}
	for _, t := range n.NodePorts {
		f := nft.FamilyOf(t.To.Addr())
		key := nft.Concat(nft.Proto(uint8(t.Protocol)), nft.Port(t.From.Port()))
		add(nodePortAddrsMap(f), key, nft.Addr(t.To.Addr()))
		add(nodePortPortsMap(f), key, nft.Port(t.To.Port()))
	}
	for _, t := range n.HostPorts {
		key := nft.Concat(nft.Addr(t.From.Addr()), nft.Proto(uint8(t.Protocol)), nft.Port(t.From.Port()))
		add(hostPortsMap(nft.FamilyOf(t.To.Addr())), key, addrAndPort(t.To))
	}
}

func addrAndPort(a netip.AddrPort) string { return nft.Concat(nft.Addr(a.Addr()), nft.Port(a.Port())) }
