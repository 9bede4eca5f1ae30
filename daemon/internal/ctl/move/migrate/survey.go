package migrate

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strconv"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

const (
	usualTunnelPort = 4789
	// tunnelOverhead is over IPv4.
	tunnelOverhead = 50
)

// findings are those of all nodes that were asked.
type findings struct {
	connections []status.Connection
	// enforced says that a policy controller has rules on every one of them.
	enforced bool
}

// visit is a session on a node that answers on the port of Podway's tunnel.
type visit struct {
	node   node
	client *session.Client
	at     netip.AddrPort
}

// survey asks each node in turn, and has it knock at the one before.
func (c Cluster) survey(ctx context.Context, p *Plan, nodes []node) (found findings) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n node) bool { return !n.RunsForeign() })
	if !p.sets.hasHelpers() && c.Access.Exec == "" {
		p.note("No node but this machine can be examined, so nothing is known of the others' kernels, MTUs, "+
			"firewalls and open connections. For that, %s, or pass --exec.", p.install())
		nodes = slices.DeleteFunc(nodes, func(n node) bool { return !n.isThisMachine() })
	}
	found.enforced = len(nodes) > 0
	var last *visit
	var uplinks []int
	for _, n := range nodes {
		client, err := c.dial(ctx, p.sets, n)
		var s status.Survey
		if err == nil {
			s, err = session.Survey.Call(ctx, client, c.describe(n))
		}
		if err != nil {
			found.enforced = false
			p.obstacle("node %s cannot be examined: %v", n.Name, err)
			if client != nil {
				client.Close()
			}
			continue
		}
		p.judgeNode(n, s)
		found.connections, found.enforced = append(found.connections, s.Connections...), found.enforced && s.Enforces
		uplinks = append(uplinks, s.UplinkMTU)
		next := &visit{node: n, client: client}
		p.judgePort(ctx, last, next, s.TunnelPort)
		if last != nil {
			last.client.Close()
		}
		last = next
	}
	if last != nil {
		last.client.Close()
	}
	uplinks = slices.DeleteFunc(uplinks, func(mtu int) bool { return mtu == 0 })
	if len(uplinks) > 0 && slices.Min(uplinks) != slices.Max(uplinks) && p.sets.flag("mtu") == "" {
		p.obstacle("the nodes' uplinks have MTUs from %d to %d, and Podway sizes pods by their own node's; set the "+
			"chart's value mtu to %d", slices.Min(uplinks), slices.Max(uplinks), slices.Min(uplinks)-tunnelOverhead)
	}
	return found
}

func (p *Plan) judgeNode(n node, s status.Survey) {
	for _, obstacle := range s.Obstacles {
		p.obstacle("node %s: %s", n.Name, obstacle)
	}
	for _, lost := range s.Lost {
		p.obstacle("node %s: the masqueraded connection %s cannot be kept, and would be reset", n.Name, describe(lost))
	}
	if s.UplinkMTU == 0 && p.sets.flag("iface") == "" {
		p.obstacle("node %s: no link has its InternalIP; name the uplink with the chart's value iface", n.Name)
	} else if room := s.UplinkMTU - tunnelOverhead; s.PodMTU > room && room > 0 {
		p.note("The pods of %s keep their MTU of %d, and Podway's tunnel carries %d. Where it is used, their "+
			"large packets depend on path MTU discovery.", n.Name, s.PodMTU, room)
	}
	if s.Truncated {
		p.note("%s has so many connections that only the first %d were looked at.", n.Name, len(s.Connections))
	}
}

func (p *Plan) judgePort(ctx context.Context, last, next *visit, foreignPort uint16) {
	port, _ := strconv.ParseUint(p.sets.flag("vxlan-port"), 10, 16)
	at := netip.AddrPortFrom(cmp.Or(next.node.Underlay(false), next.node.Underlay(true)),
		cmp.Or(uint16(port), usualTunnelPort))
	if at.Port() == foreignPort { // the two tunnels share the port, which is known to be open
		return
	}
	if next.node.untested { // an interrupted run has left Podway's own tunnel on the port
		return
	}
	if _, err := session.EchoUDP.Call(ctx, next.client, at); err != nil {
		p.obstacle("node %s cannot listen on UDP port %d, which Podway's tunnel needs (%v); choose another with the "+
			"chart's value vxlanPort", next.node.Name, at.Port(), err)
		return
	}
	next.at = at
	if last == nil || !last.at.IsValid() {
		return
	}
	for _, pair := range [][2]*visit{{last, next}, {next, last}} {
		from, to := pair[0], pair[1]
		if _, err := session.KnockUDP.Call(ctx, from.client, to.at); err != nil {
			p.obstacle("UDP port %d, which Podway's tunnel needs, is blocked from %s to %s (%v); open it between "+
				"all nodes",
				at.Port(), from.node.Name, to.node.Name, err)
		}
	}
}
