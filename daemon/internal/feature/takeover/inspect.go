package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// traces is what a network has left on a node.
type traces struct {
	network   *foreign.Driver
	layout    foreign.Layout
	conflists []string
	subnet    foreign.Subnet
	tunnels   []*netlink.Vxlan
	// bridge is nil before the node's first pod.
	bridge netlink.Link
	// podMTU is that of a pod's link, where the network has no bridge. It is 0 without a pod.
	podMTU int
	// obstacles are why the node cannot be taken over.
	obstacles []error
}

// inspect changes nothing.
func inspect(network *foreign.Driver, links device.Links, confDir string) (t traces, err error) {
	t.network, t.layout = network, network.Layout
	for _, found := range slices.Backward(findConflists(network, confDir)) { // the runtime uses the first
		t.layout, t.conflists = found.Layout, append(t.conflists, found.path)
		if found.Obstacle != "" {
			t.obstacles = append(t.obstacles,
				fmt.Errorf("%s %s: move this node by draining it", found.path, found.Obstacle))
		}
	}
	if network.ParseSubnet != nil {
		text, _ := os.ReadFile(t.layout.SubnetFile) // a reboot has taken it
		t.subnet = network.ParseSubnet(string(text))
	}
	if network.Examine != nil {
		if err := network.Examine(os.ReadFile); err != nil {
			t.obstacles = append(t.obstacles, err)
		}
	}
	all, err := nlsock.Retry(links.LinkList)
	if err != nil {
		return t, fmt.Errorf("listing links: %w", err)
	}
	for _, link := range all {
		t.inspectLink(link)
	}
	return t, nil
}

func (t *traces) inspectLink(link netlink.Link) {
	name := link.Attrs().Name
	tunnel, isVXLAN := link.(*netlink.Vxlan)
	switch {
	case name == t.layout.Bridge && link.Type() == "bridge":
		t.bridge = link
	case t.layout.Routed() && strings.HasPrefix(name, t.layout.LinkPrefix):
		t.podMTU = max(t.podMTU, link.Attrs().MTU)
	case t.network.OtherBackends[name] != "":
		t.obstacles = append(t.obstacles, t.network.Unsupported("link "+name, t.network.OtherBackends[name]))
	case isVXLAN && t.network.IsTunnel(name) && tunnel.GBP:
		t.obstacles = append(t.obstacles, t.network.Unsupported("link "+name, "vxlan with GBP"))
	case isVXLAN && t.network.IsTunnel(name):
		t.tunnels = append(t.tunnels, tunnel)
	}
}

func (t *traces) exist() bool { return len(t.conflists)+len(t.tunnels)+t.podMTU > 0 || t.bridge != nil }

// check finds what stands in the way, given the node's object.
func (t *traces) check(self *cluster.Node) []error {
	errs := slices.Clone(t.obstacles)
	for _, r := range t.subnet.Ranges {
		if !slices.Contains(self.Ranges, r) {
			errs = append(errs, fmt.Errorf("%s gave this node the pod range %s (%s), but its Node has %v: "+
				"Podway follows spec.podCIDRs, so move this node by draining it",
				t.network.Title, r, t.layout.SubnetFile, self.Ranges))
		}
	}
	if err := checkLegacyForward(); err != nil && t.layout.Routed() {
		errs = append(errs, err)
	}
	for _, tunnel := range t.tunnels {
		own := self.Foreign
		if t.network.Annotations == nil && own != nil && max(own.V4.VNI, own.V6.VNI) != tunnel.VxlanId {
			backend := fmt.Sprint("vxlan with VNI ", tunnel.VxlanId)
			errs = append(errs, t.network.Unsupported("link "+tunnel.Name, backend))
		}
	}
	if t.bridge == nil && t.podMTU == 0 {
		return errs
	}
	if err := checkStandIn(); err != nil {
		errs = append(errs, err)
	}
	return errs
}

// begin looks at a node for the first time, and stores what it finds.
func (f *Feature) begin(ctx context.Context, links device.Links) error {
	node, network := f.Node, f.network
	if err := awaitStopped(ctx, network); err != nil {
		return err
	}
	t, err := inspect(network, links, node.Folders.CNIConf)
	if err != nil {
		return err
	}
	nodes, err := f.awaitController(ctx)
	self := nodes.Find(node.NodeName)
	if !t.exist() && (self == nil || self.Foreign == nil) {
		// there is nothing to adopt, so the rest can wait for the API server
		return network.CheckBackends(nodes...)
	}
	if err != nil {
		return err
	}
	if self == nil {
		return fmt.Errorf("the cluster has no Node %q; pass this node's name with --node-name", node.NodeName)
	}
	if err := cmp.Or(network.CheckBackends(self), network.CheckBackends(nodes...)); err != nil {
		return err
	}
	if err := f.checkInherited(self); err != nil {
		return err
	}
	if err := f.checkObjects(ctx, nodes); err != nil {
		return err
	}
	if obstacles := t.check(self); len(obstacles) > 0 {
		return errors.Join(obstacles...)
	}
	direct, err := routesDirectly(links, self.Name, nodes)
	if err != nil {
		return err
	}
	onlyIPv4, err := leavesOutIPv6(network)
	if err != nil {
		return err
	}
	return f.records.update(func(r *record) {
		t.fill(r, self)
		r.Settings.DirectRouting, r.IPv6Unenforced = direct, onlyIPv4
	})
}

// awaitController lists the Nodes. It gives the controller a moment to catch up, where the network needs one.
func (f *Feature) awaitController(ctx context.Context) (cluster.List[*cluster.Node], error) {
	const patience = 10 * time.Second
	for deadline := time.Now().Add(patience); ; time.Sleep(slowPoll) {
		nodes, err := f.Node.API.ListNodes(ctx, f.network.Recognise)
		self := nodes.Find(f.Node.NodeName)
		if self == nil || self.Foreign == nil || f.checkInherited(self) == nil || time.Now().After(deadline) {
			return nodes, err
		}
	}
}

func (f *Feature) checkInherited(self *cluster.Node) error {
	if f.network.OwnAllocator && self.Inherited == nil {
		return fmt.Errorf("its Node lacks the annotation %s; %s", owned.InheritedAnnotation, needsController(f.network))
	}
	return nil
}

// fill trusts the kernel over the annotations.
func (t *traces) fill(r *record, self *cluster.Node) {
	r.Node, r.Layout, r.Ranges, r.MTU = self.Name, t.layout, self.Ranges, t.subnet.MTU
	r.Settings = cluster.ForeignSettings{Networks: t.subnet.Networks, Masquerade: t.subnet.Masquerade}
	if t.bridge != nil {
		r.BridgeMAC = t.bridge.Attrs().HardwareAddr.String()
	}
	if self.Foreign == nil {
		return
	}
	r.Own = new(*self.Foreign)
	for _, tunnel := range t.tunnels {
		for _, v6 := range []bool{false, true} {
			end := r.Own.End(v6)
			if end.VNI == 0 || tunnel.Name != t.network.TunnelName(end.VNI, v6) {
				continue
			}
			copy(end.MAC[:], tunnel.HardwareAddr)
			r.MTU = cmp.Or(r.MTU, tunnel.MTU)
			r.Settings.Port, r.Sources = uint16(tunnel.Port), append(r.Sources, ips.Addr(tunnel.SrcAddr))
		}
	}
}

// routesDirectly recognises DirectRouting by a route to a peer that leaves out the tunnel.
func routesDirectly(links device.Links, self string, nodes []*cluster.Node) (bool, error) {
	routes, err := listRoutes(links)
	if err != nil {
		return false, err
	}
	gateways := map[netip.Prefix]netip.Addr{}
	for _, route := range routes {
		gateways[ips.Prefix(route.Dst)] = ips.Addr(route.Gw)
	}
	peers := slices.Concat(foreign.Peers(self, nodes, false), foreign.Peers(self, nodes, true))
	return slices.ContainsFunc(peers, func(p foreign.Peer) bool {
		return p.VNI != 0 && gateways[p.Range] == p.Public
	}), nil
}
