package policy

import (
	"net/netip"
	"slices"
)

// holding is one address and its owner.
type holding struct {
	addr netip.Addr
	pod  *Pod
}

// index narrows the search for a peer's pods. Each part is built on first use.
type index struct {
	byNamespace map[string][]holding
	// byLabel is by key, then value.
	byLabel map[string]map[string][]holding
}

// members returns the addresses of the pods that a peer selects, sorted.
func (v *View) members(peer Peer) (addrs []netip.Addr) {
	for _, list := range v.candidates(peer) {
		for _, h := range list {
			if v.selects(peer, h.pod) {
				addrs = append(addrs, h.addr)
			}
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// candidates returns lists that together hold every member of a peer.
func (v *View) candidates(peer Peer) [][]holding {
	if peer.Namespace != "" {
		return [][]holding{v.byNamespace()[peer.Namespace]}
	}
	var lists [][]holding
	for _, r := range peer.Pods {
		if r.Operator == In {
			for _, value := range r.Values {
				lists = append(lists, v.byLabel(r.Key)[value])
			}
			return lists
		}
	}
	for namespace, list := range v.byNamespace() {
		if v.selectsNamespace(peer, namespace) {
			lists = append(lists, list)
		}
	}
	return lists
}

func (v *View) byNamespace() map[string][]holding {
	if v.index.byNamespace == nil {
		v.index.byNamespace = map[string][]holding{}
		for addr, pod := range v.owners {
			v.index.byNamespace[pod.Namespace] = append(v.index.byNamespace[pod.Namespace], holding{addr, pod})
		}
	}
	return v.index.byNamespace
}

func (v *View) byLabel(key string) map[string][]holding {
	if byValue, ok := v.index.byLabel[key]; ok {
		return byValue
	}
	byValue := map[string][]holding{}
	for addr, pod := range v.owners {
		if value, ok := pod.Labels[key]; ok {
			byValue[value] = append(byValue[value], holding{addr, pod})
		}
	}
	if v.index.byLabel == nil {
		v.index.byLabel = map[string]map[string][]holding{}
	}
	v.index.byLabel[key] = byValue
	return byValue
}
