// Package plantest builds the inputs of plans for tests.
package plantest

import (
	"net/netip"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/model/plan"
)

var prefix, addr = netip.MustParsePrefix, netip.MustParseAddr

// Node returns a node with one address and one range, which it announces if it serves it.
func Node(name string, created int64, ip, cidr string, serves bool) *cluster.Node {
	n := &cluster.Node{
		Name: name, Created: created, InternalIPs: []netip.Addr{addr(ip)}, Ranges: []netip.Prefix{prefix(cidr)},
	}
	if serves {
		n.Announced, n.Announcement = true, &cluster.Announcement{Version: 1, Ranges: n.Ranges}
	}
	return n
}

// Input is for the first of the nodes, at 192.168.1.11/24.
func Input(nodes ...*cluster.Node) *plan.Input {
	eth0 := machine.Link{Name: "eth0", Index: 2}
	in := &plan.Input{
		Settings: plan.Settings{Mode: plan.ModeAuto, ServiceCIDRs: []netip.Prefix{prefix("10.96.0.0/12")}},
		View:     cluster.NewView(nodes), Self: nodes[0],
		Host: &machine.Facts{
			Underlay: eth0, V4: addr("192.168.1.11"), TunnelSource: addr("192.168.1.11"), MTU: 1500,
			Subnets:  []machine.Subnet{{Prefix: prefix("192.168.1.0/24"), Link: eth0}},
			Gateways: []machine.Gateway{{Addr: addr("192.168.1.1"), Link: 2}}, DNS: []netip.Addr{addr("172.20.0.53")},
		},
	}
	return in
}

// Self returns the node that Input is usually for.
func Self() *cluster.Node { return Node("self", 1, "192.168.1.11", "10.244.1.0/24", true) }
