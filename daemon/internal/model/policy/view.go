package policy

import (
	"net/netip"
	"slices"
	"sync"

	"go4.org/netipx"
)

// View is a cluster with every address given to one owner. Only one goroutine
// may fill programs from it, and any may ask it other things.
type View struct {
	*shared
	locals []Local
	// attached overrides shared.listed. A nil pod is one that the API lacks.
	attached map[netip.Addr]*Pod
	index    index
}

// shared is the part of a view that does not depend on the attachments.
type shared struct {
	cluster Cluster
	// here are the node's pods, and listed the addresses of all others.
	here   []*Pod
	listed map[netip.Addr]*Pod
	// aliases maps a node's tunnel address to the addresses that it stands for.
	aliases map[netip.Addr][]netip.Addr
	// podRanges returns the addresses that pods can have.
	podRanges     func() []netipx.IPRange
	nodeAddresses func() NodeAddresses
}

// Local is an attachment and the pod behind it.
type Local struct {
	Attachment
	// Object is nil if the API has no such pod.
	Object *Pod
}

// NewView returns the view of a node. Its attachments are the truth about its
// own pods' addresses: the API learns of them late, and forgets them late.
// With no node and no attachments, it is the view of the API alone.
func NewView(cluster Cluster, node string, attachments []Attachment) *View {
	s := &shared{
		cluster: cluster, listed: make(map[netip.Addr]*Pod, len(cluster.Pods)), aliases: map[netip.Addr][]netip.Addr{},
	}
	s.podRanges = sync.OnceValue(func() []netipx.IPRange { return podRangesOf(cluster.Nodes) })
	s.nodeAddresses = sync.OnceValue(func() NodeAddresses { return nodeAddressesOf(cluster, node) })
	for _, pod := range cluster.Pods {
		if node != "" && pod.Node == node {
			s.here = append(s.here, pod)
			continue
		}
		for _, addr := range pod.Addrs {
			if rival := s.listed[addr]; rival == nil || pod.outranks(rival) {
				s.listed[addr] = pod
			}
		}
	}
	for _, n := range cluster.Nodes {
		for _, addr := range n.TunnelAddrs {
			delete(s.listed, addr)
			if addrs := n.standsFor(addr); len(addrs) > 0 {
				s.aliases[addr] = addrs
			}
		}
	}
	return (&View{shared: s}).With(attachments)
}

// With returns the view of the same cluster with other attachments, at a cost
// that does not depend on the cluster's size.
func (v *View) With(attachments []Attachment) *View {
	next := &View{shared: v.shared, attached: map[netip.Addr]*Pod{}}
	for _, a := range attachments {
		pod := v.podOf(a)
		next.locals = append(next.locals, Local{a, pod})
		for _, addr := range a.Addrs {
			next.attached[addr] = pod
		}
	}
	return next
}

func (s *shared) podOf(a Attachment) *Pod {
	if a.Pod.Name == "" {
		return holderOf(a.Addrs, s.here)
	}
	for _, pods := range [][]*Pod{s.here, s.cluster.Pods} {
		// The UID tells namesakes apart, as a StatefulSet makes them.
		if i := slices.IndexFunc(pods, func(p *Pod) bool {
			return p.Ref == a.Pod && (a.UID == "" || a.UID == p.UID)
		}); i >= 0 {
			return pods[i]
		}
	}
	return nil
}

func holderOf(addrs []netip.Addr, pods []*Pod) (holder *Pod) {
	for _, pod := range pods {
		holds := slices.ContainsFunc(pod.Addrs, func(a netip.Addr) bool { return slices.Contains(addrs, a) })
		if holds && (holder == nil || pod.outranks(holder)) {
			holder = pod
		}
	}
	return holder
}

// Locals returns the attachments, in the order given.
func (v *View) Locals() []Local { return v.locals }

// Owner returns the pod that has an address, or nil.
func (v *View) Owner(addr netip.Addr) *Pod {
	if pod, ok := v.attached[addr]; ok {
		return pod
	}
	return v.listed[addr]
}

// Unaliased returns the address by which an ipBlock knows a sender.
func (v *View) Unaliased(src netip.Addr) netip.Addr { return v.blockAddrs(Ingress, Flow{Src: src})[0] }

// owners yields every address that a pod has.
func (v *View) owners(yield func(netip.Addr, *Pod) bool) {
	for addr, pod := range v.attached {
		if pod != nil && !yield(addr, pod) {
			return
		}
	}
	for addr, pod := range v.listed {
		if _, overridden := v.attached[addr]; !overridden && !yield(addr, pod) {
			return
		}
	}
}

// Knows reports whether the view holds all that policies can ask of a local pod.
func (v *View) Knows(l Local) bool {
	if l.Object == nil {
		return false
	}
	_, ok := v.cluster.Namespaces[l.Object.Namespace]
	return ok
}

// selectsNamespace reports whether a peer looks in a namespace. A namespace
// that has not arrived yet matches no requirement, not even a negative one.
func (v *View) selectsNamespace(peer Peer, namespace string) bool {
	if peer.Namespace != "" {
		return peer.Namespace == namespace
	}
	if len(peer.Namespaces) == 0 {
		return true
	}
	labels, ok := v.cluster.Namespaces[namespace]
	return ok && peer.Namespaces.Matches(labels)
}

func (v *View) selects(peer Peer, pod *Pod) bool {
	return peer.Pods.Matches(pod.Labels) && v.selectsNamespace(peer, pod.Namespace)
}
