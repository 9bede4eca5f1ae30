package takeover

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/owned"
)

// witnesses know the sandbox behind a routed port, and its addresses. Both learn of it only once ADD is over.
type witnesses struct {
	network *foreign.Driver
	// objects has the Pods by the names of their ports.
	objects map[string]kube.RunningPod
	// cache is the runtime's, with the newest record first.
	cache []foreign.Cached
}

func (p *podsPart) readWitnesses(ctx context.Context, layout foreign.Layout) (witnesses, error) {
	w := witnesses{network: p.network, objects: map[string]kube.RunningPod{}}
	objects, err := p.Node.API.PodsByAddress(ctx, p.Node.NodeName)
	for _, object := range objects {
		w.objects[p.network.Veth(object.Pod)] = object
	}
	w.cache = slices.Collect(maps.Values(readCache(layout)))
	slices.SortFunc(w.cache, func(a, b foreign.Cached) int { return b.Written.Compare(a.Written) })
	return w, err
}

func haveCommon(a, b []netip.Addr) bool {
	return slices.ContainsFunc(a, func(addr netip.Addr) bool { return slices.Contains(b, addr) })
}

// cachedOf returns the record of a port that has one of some addresses, or the zero value.
func (w witnesses) cachedOf(port string, addrs []netip.Addr) foreign.Cached {
	for _, c := range w.cache {
		// A pod that Podway started got this name for its link in a return.
		if haveCommon(c.Addrs, addrs) && (slices.Contains(c.HostLinks, port) || w.network.Veth(c.Pod) == port) {
			return c
		}
	}
	return foreign.Cached{}
}

// addUnrouted finds the addresses that have lost their route. Felix removes that of a pod which it has not heard of
// yet, and may have been stopped before it wrote its own. A port with no route at all may also be that of an ADD, and
// its Pod may still show an earlier sandbox's addresses. So it counts only once addsAreOver.
func (p *routedPods) addUnrouted(w witnesses, addsAreOver bool) {
	for _, port := range p.ports {
		name, routed := port.Attrs().Name, p.addrsOf(port)
		known := w.cachedOf(name, routed).Addrs
		if reported := w.objects[name].Addrs; haveCommon(reported, routed) || len(routed) == 0 && addsAreOver {
			known = slices.Concat(known, reported)
		}
		for _, addr := range known {
			if p.behind[addr] == nil {
				p.behind[addr] = port
			}
		}
	}
}

// findLeases gives a lease to each port of a network that keeps none on the node. It keeps those of earlier passes
// whose ports have been renamed.
func (p *routedPods) findLeases(w witnesses, earlier []foreign.Lease) (leases []foreign.Lease) {
	for _, port := range p.ports {
		name, lease := port.Attrs().Name, foreign.Lease{IfName: "eth0", Addrs: p.addrsOf(port)}
		if object := w.objects[name]; haveCommon(object.Addrs, lease.Addrs) {
			lease.ContainerID = object.Annotations[p.network.ContainerAnnotation]
		}
		if cached := w.cachedOf(name, lease.Addrs); cached.ContainerID != "" {
			lease.ContainerID, lease.IfName = cached.ContainerID, cached.IfName
		}
		if i := slices.IndexFunc(earlier, func(l foreign.Lease) bool {
			return name == owned.PodLinkPrefix+string(l.Owner().Key())
		}); i >= 0 {
			lease = earlier[i]
		}
		if netconf.IsName(lease.ContainerID) {
			leases = append(leases, lease)
		}
	}
	return leases
}
