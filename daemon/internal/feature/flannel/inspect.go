package flannel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/flannel"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/nlsock"
)

// otherBackends are the links by which flannel's other back ends are known.
var otherBackends = map[string]string{
	"flannel-wg": "wireguard", "flannel-wg-v6": "wireguard", "flannel0": "udp", "flannel.ipip": "ipip",
}

// traces is what flannel has left on a node.
type traces struct {
	layout    flannel.Layout
	conflists []string
	subnet    flannel.Subnet
	tunnels   []*netlink.Vxlan
	// bridge is nil before the node's first pod.
	bridge netlink.Link
	// obstacles are why the node cannot be taken over.
	obstacles []error
}

// inspect changes nothing.
func inspect(links device.Links, confDir string) (t traces, err error) {
	t.layout = flannel.UsualLayout
	for _, found := range slices.Backward(findConflists(confDir)) { // the runtime uses the first
		t.layout, t.conflists = found.Layout, append(t.conflists, found.path)
		if found.Plugin != "bridge" {
			t.obstacles = append(t.obstacles,
				fmt.Errorf("%s attaches pods with the plugin %.40q, and Podway can adopt only the pods of a bridge: "+
					"move this node by draining it", found.path, found.Plugin))
		}
	}
	text, _ := os.ReadFile(t.layout.SubnetFile) // a reboot has taken it
	t.subnet = flannel.ParseSubnet(string(text))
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
	case otherBackends[name] != "":
		t.obstacles = append(t.obstacles, cluster.UnsupportedFlannel("link "+name, otherBackends[name]))
	case isVXLAN && strings.HasPrefix(name, Name) && tunnel.GBP:
		t.obstacles = append(t.obstacles, cluster.UnsupportedFlannel("link "+name, "vxlan with GBP"))
	case isVXLAN && strings.HasPrefix(name, Name):
		t.tunnels = append(t.tunnels, tunnel)
	}
}

func (t *traces) any() bool { return len(t.conflists)+len(t.tunnels) > 0 || t.bridge != nil }

// check finds what stands in the way, given the node's object.
func (t *traces) check(self *cluster.Node) []error {
	errs := slices.Clone(t.obstacles)
	for _, r := range t.subnet.Ranges {
		if !slices.Contains(self.Ranges, r) {
			errs = append(errs, fmt.Errorf("flannel gave this node the pod range %s (%s), but its Node has %v: "+
				"Podway follows spec.podCIDRs, so move this node by draining it", r, t.layout.SubnetFile, self.Ranges))
		}
	}
	if t.bridge == nil {
		return errs
	}
	if err := checkStandIn(); err != nil {
		errs = append(errs, err)
	}
	return errs
}

// begin looks at a node for the first time, and stores what it finds.
func begin(ctx context.Context, node *feature.Node, links device.Links, records *recordFile) error {
	t, err := inspect(links, node.Folders.CNIConf)
	if err != nil {
		return err
	}
	nodes, err := node.API.ListNodes(ctx)
	self := nodes.Find(node.NodeName)
	if !t.any() && (self == nil || self.Flannel == nil) {
		// there is nothing to adopt, so the rest can wait for the API server
		return cluster.CheckFlannelBackend(nodes...)
	}
	if err != nil {
		return err
	}
	if self == nil {
		return fmt.Errorf("the cluster has no Node %q; pass this node's name with --node-name", node.NodeName)
	}
	if err := cmp.Or(cluster.CheckFlannelBackend(self), cluster.CheckFlannelBackend(nodes...)); err != nil {
		return err
	}
	if obstacles := t.check(self); len(obstacles) > 0 {
		return errors.Join(obstacles...)
	}
	direct, err := routesDirectly(links, self.Name, nodes)
	if err != nil {
		return err
	}
	return records.update(func(r *record) {
		t.fill(r, self)
		r.Settings.DirectRouting = direct
	})
}

// fill trusts the kernel over the annotations.
func (t *traces) fill(r *record, self *cluster.Node) {
	r.Node, r.Layout, r.Ranges, r.MTU = self.Name, t.layout, self.Ranges, t.subnet.MTU
	r.Settings = cluster.FlannelSettings{Networks: t.subnet.Networks, Masquerade: t.subnet.Masquerade}
	if t.bridge != nil {
		r.BridgeMAC = t.bridge.Attrs().HardwareAddr.String()
	}
	if self.Flannel == nil {
		return
	}
	r.Own = new(*self.Flannel)
	for _, tunnel := range t.tunnels {
		for _, v6 := range []bool{false, true} {
			end := r.Own.End(v6)
			if end.VNI == 0 || tunnel.Name != flannel.TunnelName(end.VNI, v6) {
				continue
			}
			copy(end.MAC[:], tunnel.HardwareAddr)
			r.Settings.Port, r.Sources = uint16(tunnel.Port), append(r.Sources, ips.Addr(tunnel.SrcAddr))
		}
	}
}

// routesDirectly recognises DirectRouting by a route to a peer that leaves out the tunnel.
func routesDirectly(links device.Links, self string, nodes []*cluster.Node) (bool, error) {
	routes, err := nlsock.Retry(func() ([]netlink.Route, error) { return links.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return false, fmt.Errorf("listing routes: %w", err)
	}
	gateways := map[netip.Prefix]netip.Addr{}
	for _, route := range routes {
		if route.Dst != nil {
			gateways[ips.Prefix(route.Dst)] = ips.Addr(route.Gw)
		}
	}
	peers := slices.Concat(flannel.Peers(self, nodes, false), flannel.Peers(self, nodes, true))
	return slices.ContainsFunc(peers, func(p flannel.Peer) bool {
		return p.VNI != 0 && gateways[p.Range] == p.Public
	}), nil
}
