package flows

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/names"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/model/workload"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

// linger is how long the directory remembers what has gone, so that its last flows still get its name.
const linger = 30 * time.Second

// directory knows who had which address at what time. It is safe for concurrent use.
type directory struct {
	node string

	mu sync.Mutex
	// local has the pods of this node by the index of their veth, which the kernel does not use again.
	local map[int]*localPod
	// The API's objects. A pod's address may be here before the pod that last had it is gone.
	pods      timeline[status.Ref, *workload.Pod]
	addresses timeline[netip.Addr, *workload.Pod]
	frontends timeline[frontend, status.Ref]
	hostPorts hostPorts
	// nodes is an index of nodeList.
	nodeList *cluster.List[*cluster.Node]
	nodes    *cluster.View
}

// localPod is a pod of this node, as the runtime has named it.
type localPod struct {
	status.Ref
	addrs   []netip.Addr
	lookups lookups
	gone    time.Time
}

// frontend is one way into a Service. A NodePort has no address.
type frontend struct {
	netip.AddrPort
	protocol policy.Protocol
	// external marks one of spec.externalIPs, which any tenant can set to any address.
	external bool
}

func newDirectory(node string) *directory {
	return &directory{node: node, local: map[int]*localPod{}, nodes: cluster.NewView(nil)}
}

// setLocal takes the pods that the node has now, by the index of their veth.
func (d *directory) setLocal(pods map[int]localPod, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, pod := range pods {
		if known := d.local[i]; known != nil {
			pod.lookups = known.lookups
		}
		d.local[i] = &pod
	}
	for i, pod := range d.local {
		if _, present := pods[i]; !present && pod.gone.IsZero() {
			pod.gone = now
		}
	}
}

// glimpseLocal adds a pod that may have gone already. It lingers, unless setLocal confirms it.
func (d *directory) glimpseLocal(link int, pod localPod, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.local[link] == nil {
		pod.gone = now
		d.local[link] = &pod
	}
}

func (d *directory) setNodes(nodes *cluster.List[*cluster.Node]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if nodes != d.nodeList {
		d.nodeList, d.nodes = nodes, cluster.NewView(*nodes)
	}
}

// linkOf returns the index of a local pod's veth, or 0.
func (d *directory) linkOf(name status.Ref) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, pod := range d.local {
		if pod.Ref == name && pod.gone.IsZero() {
			return i
		}
	}
	return 0
}

// changePod takes a pod's old and new version, of which one may be nil.
func (d *directory) changePod(before, after *workload.Pod, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if before != nil {
		d.pods.end(status.Ref(before.Ref), before, now)
		for _, addr := range before.Addrs {
			d.addresses.end(addr, before, now)
		}
		d.hostPorts.end(before, now)
	}
	if after != nil {
		d.pods.begin(status.Ref(after.Ref), after, now)
		for _, addr := range after.Addrs {
			d.addresses.begin(addr, after, now)
		}
		d.hostPorts.begin(after, now)
	}
}

// changeService is like changePod.
func (d *directory) changeService(before, after *services.Service, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range frontendsOf(before) {
		d.frontends.end(f, status.Ref(before.Ref), now)
	}
	for _, f := range frontendsOf(after) {
		d.frontends.begin(f, status.Ref(after.Ref), now)
	}
}

func frontendsOf(s *services.Service) (all []frontend) {
	if s == nil {
		return nil
	}
	addrs := slices.Clone(s.ClusterIPs)
	for _, ingress := range s.Ingress {
		addrs = append(addrs, ingress.Addr)
	}
	for _, port := range s.Ports {
		protocol := policy.Protocol(port.Protocol)
		for i, addr := range slices.Concat(addrs, s.ExternalIPs) {
			all = append(all, frontend{netip.AddrPortFrom(addr, port.Port), protocol, i >= len(addrs)})
		}
		if port.NodePort != 0 {
			all = append(all, frontend{netip.AddrPortFrom(netip.Addr{}, port.NodePort), protocol, false})
		}
	}
	return all
}

// service returns the name of the Service that a client dialled, or "". The first kind of frontend that fits counts.
func (d *directory) service(r route, at time.Time) string {
	translated := r.dialled != r.server
	candidates := append(make([]frontend, 0, 3), frontend{r.dialled, r.protocol, false})
	if translated || d.nodes.LikeliestHolder(r.dialled.Addr()) != nil {
		candidates = append(candidates, frontend{netip.AddrPortFrom(netip.Addr{}, r.dialled.Port()), r.protocol, false})
	}
	if translated {
		candidates = append(candidates, frontend{r.dialled, r.protocol, true})
	}
	for _, candidate := range candidates {
		if service, found := d.frontends.at(candidate, at); found {
			return service.String()
		}
	}
	return ""
}

// learn takes a DNS answer that went to the pod behind a veth.
func (d *directory) learn(link int, at time.Time, answer names.Answer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if pod := d.local[link]; pod != nil {
		for addr := range answer.Addrs {
			pod.lookups.add(addr, string(answer.Chain[0]), at)
		}
	}
}

// forget drops what has been gone for long enough.
func (d *directory) forget(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := now.Add(-linger)
	for i, pod := range d.local {
		if !pod.gone.IsZero() && pod.gone.Before(before) {
			delete(d.local, i)
		}
	}
	d.pods.forget(before)
	d.addresses.forget(before)
	d.frontends.forget(before)
	d.hostPorts.pods.forget(before)
}

// knows reports whether a name selects a pod, a workload or a Service of the cluster.
func (d *directory) knows(name status.Ref) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.frontends.has(name.Selects) || d.pods.has(func(pod *workload.Pod) bool {
		return name.Selects(status.Ref(pod.Ref)) ||
			name.Selects(status.Ref{Namespace: pod.Namespace, Name: pod.Workload})
	})
}

// identify names the ends and the Service of a route, as of a time.
func (d *directory) identify(r route, veths links, at time.Time) status.Identity {
	d.mu.Lock()
	defer d.mu.Unlock()
	id := status.Identity{
		Node: d.node, From: d.end(r.client, veths.client, at), To: d.end(r.server.Addr(), veths.server, at),
	}
	if !r.client.IsValid() {
		return id
	}
	id.Protocol, id.Port = r.protocol.Describe(), r.server.Port()
	if r.dialled != r.server {
		id.Dialled = r.dialled
	}
	if client := d.local[veths.client]; client != nil && id.To.Pod.Name == "" && id.To.Node == "" {
		id.To.Name = client.lookups.nameAt(r.server.Addr(), at)
	}
	if veths.client == 0 && r.client == r.dialled.Addr() { // with IPVS, a node dials a Service from its address
		id.From.Node = cmp.Or(id.From.Node, d.node)
	}
	// In the tunnel a node sends from an address in its pod range. People and policies know it by its InternalIP.
	if !isPod(id.From) && d.nodes.LikeliestHolder(r.client) == nil {
		id.From.Address = cmp.Or(d.addressOf(id.From.Node, r.client.Is6()), r.client)
	}
	id.Service = d.service(r, at)
	return id
}

func isPod(end status.FlowEnd) bool { return end.Pod.Name != "" || end.Unknown }

// addressOf returns a node's InternalIP, or the zero address.
func (d *directory) addressOf(name string, v6 bool) netip.Addr {
	if node := d.nodes.Node(name); node != nil {
		return cluster.OfFamily(node.Addresses(), v6)
	}
	return netip.Addr{}
}

// end names an address as of a time. link is the index of its veth, if the kernel saw one.
func (d *directory) end(addr netip.Addr, link int, at time.Time) status.FlowEnd {
	end := status.FlowEnd{DropEnd: status.DropEnd{Address: addr}}
	if pod := d.local[link]; pod != nil {
		return d.localEnd(end, pod, at)
	}
	if !addr.IsValid() {
		return end
	}
	for podRange, node := range d.nodes.RangesOverlapping(netip.PrefixFrom(addr, addr.BitLen())) {
		end.Node, end.Unknown = node.Name, addr != owned.NodeAddr(podRange) && addr != podRange.Addr()
	}
	if end.Node == d.node && end.Unknown { // as when the node itself has refused a connection to its pod
		for _, pod := range d.local {
			if pod.gone.IsZero() && slices.Contains(pod.addrs, addr) {
				return d.localEnd(end, pod, at)
			}
		}
		return end
	}
	if pod, found := d.addresses.at(addr, at); found && end.Unknown {
		end.Pod, end.Workload, end.Labels, end.Unknown = status.Ref(pod.Ref), pod.Workload, pod.Labels, false
	}
	if node := d.nodes.LikeliestHolder(addr); node != nil && end.Node == "" {
		end.Node = node.Name
	}
	return end
}

func (d *directory) localEnd(end status.FlowEnd, pod *localPod, at time.Time) status.FlowEnd {
	end.Pod, end.Workload, end.Node, end.Unknown = pod.Ref, pod.Name, d.node, pod.Name == ""
	if object, found := d.pods.at(pod.Ref, at); found {
		end.Workload, end.Labels = object.Workload, object.Labels
	}
	return end
}
