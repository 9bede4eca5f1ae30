package policy

import (
	"net/netip"
	"slices"
)

// View is a cluster with every address given to one owner. It is not safe for
// concurrent use.
type View struct {
	cluster Cluster
	owners  map[netip.Addr]*Pod
	// aliases maps a node's tunnel address to the addresses that it stands for.
	aliases map[netip.Addr][]netip.Addr
	locals  []Local
	index   index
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
	v := &View{
		cluster: cluster,
		owners:  make(map[netip.Addr]*Pod, len(cluster.Pods)),
		aliases: map[netip.Addr][]netip.Addr{},
	}
	named := make(map[Ref]*Pod, len(attachments))
	for _, a := range attachments {
		named[a.Pod] = nil
	}
	var here []*Pod
	for _, pod := range cluster.Pods {
		if _, ok := named[pod.Ref]; ok {
			named[pod.Ref] = pod
		}
		if node != "" && pod.Node == node {
			here = append(here, pod)
			continue
		}
		for _, addr := range pod.Addrs {
			if rival := v.owners[addr]; rival == nil || pod.outranks(rival) {
				v.owners[addr] = pod
			}
		}
	}
	for _, a := range attachments {
		pod := named[a.Pod]
		if a.Pod.Name == "" {
			pod = holderOf(a.Addrs, here)
		} else if pod != nil && a.UID != "" && a.UID != pod.UID {
			pod = nil // a namesake, as a StatefulSet makes them
		}
		v.locals = append(v.locals, Local{a, pod})
		for _, addr := range a.Addrs {
			if pod == nil {
				delete(v.owners, addr)
			} else {
				v.owners[addr] = pod
			}
		}
	}
	for _, n := range cluster.Nodes {
		for _, addr := range n.TunnelAddrs {
			delete(v.owners, addr)
			if addrs := n.standsFor(addr); len(addrs) > 0 {
				v.aliases[addr] = addrs
			}
		}
	}
	return v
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
func (v *View) Owner(addr netip.Addr) *Pod { return v.owners[addr] }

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
