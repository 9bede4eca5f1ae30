package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// addTime is how long an ADD may go on after its lease, where no cache says that it has ended.
const addTime = 2 * time.Second

// ports are the links of the network's pods at one moment: those on its bridge, or those that it routes to.
type ports interface {
	all() []netlink.Link
	// locate returns the port of a lease by the names that the runtime gives for it, and by where its address
	// answers. Each result is nil if it is not known.
	locate(lease foreign.Lease, names []string) (named, heardOn netlink.Link, podMAC net.HardwareAddr)
	// call asks for a lease's addresses, so that a later reading has heard the pod if it runs.
	call(foreign.Lease)
	// gateway returns the address that a pod routes through, in the family of one of its own.
	gateway(port netlink.Link, pod netip.Addr) (netip.Addr, error)
	// prepare comes before any port changes, and release after a pod is routed as Podway's.
	prepare(sysctl.Dir) error
	release(found) error
}

// linkNamed returns the link that has one of the names, or nil.
func linkNamed(links []netlink.Link, names ...string) netlink.Link {
	for _, link := range links {
		if slices.Contains(names, link.Attrs().Name) {
			return link
		}
	}
	return nil
}

// found is a pod whose port is known.
type found struct {
	attachment.Adoptee
	port netlink.Link
	// described says that the record has the pod's name and hostPorts.
	described bool
}

// adopt takes the pods that it can find. It returns the leases and the ports that are left.
func (p *podsPart) adopt(
	ctx context.Context, b ports, r record, result *reconcile.Result,
) (waiting []foreign.Lease, strays []string, err error) {
	recorded, err := p.store.List()
	if err != nil {
		return nil, nil, err
	}
	pods, waiting, err := p.find(b, r, recorded)
	if err != nil {
		return nil, nil, err
	}
	for _, port := range b.all() {
		if !slices.ContainsFunc(pods, func(pod found) bool { return pod.port == port }) {
			strays = append(strays, port.Attrs().Name)
		}
	}
	if len(strays) > 0 {
		for _, lease := range waiting {
			b.call(lease)
		}
		// All move together if they can, since a pod on the bridge loses its neighbours that have left.
		isEarly := p.occupied.IsZero() || time.Since(p.occupied) < firstWait-slowPoll
		if !r.Layout.Routed() && len(waiting) > 0 && isEarly {
			return r.Waiting, strays, nil
		}
	}
	if len(pods) == 0 {
		return waiting, strays, nil
	}
	if err := p.describeUncached(ctx, r.Layout, pods); err != nil {
		return nil, nil, err
	}
	if err := p.move(ctx, b, r, pods); err != nil {
		return nil, nil, err
	}
	result.Note(true, fmt.Sprint(len(pods), " pods of ", p.network.Title))
	slog.Info("adopted pods", "from", p.network.Name, "count", len(pods))
	return waiting, strays, nil
}

// find matches leases with ports: by an earlier run's record, by the runtime's cache, or by who answers for them.
func (p *podsPart) find(
	b ports, r record, recorded []attachment.Record,
) (pods []found, waiting []foreign.Lease, err error) {
	cache := readCache(r.Layout)
	for _, lease := range r.Waiting {
		var pod found
		pod.Owner, pod.Addrs = lease.Owner(), lease.Addrs
		cached, isCached := cache[pod.Owner]
		named, heardOn, mac := b.locate(lease, append(cached.HostLinks, r.Layout.Veth(pod.Owner)))
		i := slices.IndexFunc(recorded, func(r attachment.Record) bool {
			return r.Owner == pod.Owner && r.Origin != nil
		})
		switch {
		case i >= 0:
			pod.port = linkNamed(b.all(), recorded[i].HostLink, recorded[i].Origin.Link)
			pod.Detail, pod.described = recorded[i].Detail, true
			if pod.port == nil {
				continue // it is adopted
			}
		case isCached:
			pod.port, pod.described = named, true
			pod.Detail = attachment.Detail{Netns: cached.Netns, Pod: cached.Pod, HostPorts: cached.HostPorts}
		}
		if pod.port == nil && time.Since(lease.Written).Abs() > addTime {
			pod.port = heardOn
		}
		if pod.port == nil || slices.ContainsFunc(pods, func(other found) bool { return other.port == pod.port }) {
			waiting = append(waiting, lease)
			continue
		}
		pod.Veth = pod.port.Attrs().Name
		if err := p.complete(&pod, b, cmp.Or(mac.String(), cached.PodMAC)); err != nil {
			return nil, nil, err
		}
		pods = append(pods, pod)
	}
	return pods, waiting, nil
}

// complete adds what the kernel knows to the record of a pod that is new.
func (p *podsPart) complete(pod *found, b ports, podMAC string) (err error) {
	if pod.Detail.Origin != nil {
		return nil
	}
	pod.Detail.Origin = &attachment.Origin{Link: pod.Veth, MAC: pod.port.Attrs().HardwareAddr.String(), PodMAC: podMAC}
	if _, isRouted := b.(*routedPods); isRouted {
		pod.Detail.Origin.PodMAC = "" // the node can ask for it at any time
	}
	for _, addr := range pod.Addrs {
		gateway, err := b.gateway(pod.port, addr)
		if err != nil {
			return fmt.Errorf("finding the gateway of the pod behind %s: %w", pod.Veth, err)
		}
		pod.Detail.Gateways = append(pod.Detail.Gateways, gateway)
	}
	pod.Detail.Bandwidth, err = readBandwidth(p.links, pod.port)
	if err != nil {
		return fmt.Errorf("reading the bandwidth limits of %s: %w", pod.Veth, err)
	}
	return nil
}

// describeUncached finds the names in the API, and the hostPorts in portmap's rules or else there too.
func (p *podsPart) describeUncached(ctx context.Context, layout foreign.Layout, pods []found) error {
	if !slices.ContainsFunc(pods, func(pod found) bool { return !pod.described }) {
		return nil
	}
	mapped, err := readHostPorts()
	if err != nil {
		return err
	}
	objects, err := p.Node.API.PodsByAddress(ctx, p.Node.NodeName)
	if err != nil && hasLegacyChain(hostPortChains) {
		return fmt.Errorf("finding the hostPorts that are in legacy iptables: %w", err)
	}
	for i := range pods {
		pod := &pods[i]
		if pod.described {
			continue
		}
		for _, addr := range pod.Addrs {
			if object, known := objects[addr]; known {
				pod.Detail.Pod, pod.Detail.HostPorts = object.Pod, object.HostPorts
			}
		}
		if ports := mapped.of(layout, pod.Owner.ContainerID, pod.Addrs); len(ports) > 0 {
			pod.Detail.HostPorts = ports
		}
	}
	return nil
}

// move makes each step leave every pod reachable, so that the daemon can be killed between any two.
func (p *podsPart) move(ctx context.Context, b ports, r record, pods []found) error {
	if err := b.prepare(p.Node.Folders.Sysctls); err != nil {
		return err
	}
	adoptees := make([]attachment.Adoptee, len(pods))
	for i, pod := range pods {
		adoptees[i] = pod.Adoptee
	}
	err := p.store.Adopt(adoptees, func() error {
		if enforce := p.AwaitPolicy; enforce != nil {
			if err := enforce(ctx); err != nil {
				return fmt.Errorf("no pod is adopted until NetworkPolicy is in force for it: %w", err)
			}
		}
		if r.Layout.Routed() {
			return nil // the way to each pod stays on the same link
		}
		return p.pins.pin(r.Ranges)
	})
	if err != nil {
		return err
	}
	all, err := p.store.List()
	if err != nil {
		return err
	}
	if err := p.standIn(&reconcile.Result{}, all, true); err != nil {
		return err
	}
	// The fast path and a shaper take only frames that name the veth, so the pods' entries are updated too.
	for _, pod := range pods {
		mac := (&attachment.Record{Owner: pod.Owner}).HostMAC()
		if err := advertise(pod.port.Attrs().Index, mac, neighboursOf(pod.Owner, all)); err != nil {
			slog.Warn("a pod's neighbour entries were not updated", "pod", pod.Owner, "error", err)
		}
	}
	if err := p.retirePortmap(r.Layout, pods); err != nil {
		return err
	}
	for _, pod := range pods {
		err := dropShaper(p.links, pod.port, r.Layout.Shaper(pod.Owner.ContainerID))
		if err == nil {
			err = b.release(pod)
		}
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("taking the link of %s from %s: %w", pod.Owner, p.network.Title, err)
		}
	}
	return nil
}

// neighboursOf returns the addresses that a pod takes to be on its link.
func neighboursOf(owner ipam.Owner, all []attachment.Record) (addrs []netip.Addr) {
	for _, other := range all {
		if other.Owner == owner {
			addrs = append(addrs, other.Gateways...)
		} else if other.Network == owned.Network {
			addrs = append(addrs, other.Addrs...)
		}
	}
	return addrs
}

// retirePortmap removes portmap's rules, which no DEL will. Those in legacy iptables stay for a return,
// and are noted to be overridden.
func (p *podsPart) retirePortmap(layout foreign.Layout, pods []found) error {
	if err := removeHostPorts(layout, pods); err != nil {
		return err
	}
	legacy := legacyChains()
	return p.records.update(func(r *record) {
		for _, pod := range pods {
			for _, port := range pod.Detail.HostPorts {
				inLegacy := slices.Contains(legacy, layout.HostPortChain(pod.Owner.ContainerID))
				if inLegacy && !slices.Contains(r.OldPorts, port) {
					r.OldPorts = append(slices.Clip(r.OldPorts), port)
				}
			}
		}
	})
}
