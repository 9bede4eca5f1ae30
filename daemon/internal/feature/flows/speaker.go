package flows

import (
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

// Up to three nodes record one connection, and one of them speaks for it in the cluster's answers. The nodes
// do not talk about that. Each comes to the same result from what it has seen:
//
//   - The client's node speaks. A node that masquerades a client is that client's node to all later ones,
//     so a node also records its own connections to pods, and those that it passes on.
//   - But if a NodePort at another node's InternalIP has answered, that node speaks. It has seen the client's
//     own address, and it alone knows the backend.

// concernsPod is false for the connections of the node itself, and those that it passes on, if they reach no pod.
func (d *directory) concernsPod(r route, veths links, at time.Time) bool {
	if veths != (links{}) {
		return true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	server := d.end(r.server.Addr(), 0, at)
	return isPod(server) ||
		r.dialled != r.server && isPod(d.end(r.client, 0, at)) ||
		server.Node != d.node && d.mayLeadToPod(r.server, r.protocol, at)
}

// describe names an entry's ends, and the node that speaks for it if that is another.
func (d *directory) describe(e entry) status.Identity {
	id := d.identify(d.pastHostPort(e.route, e.First), e.links, e.First)
	d.mu.Lock()
	defer d.mu.Unlock()
	if speaker := d.speaker(e, id.From); speaker != d.node {
		id.AlsoOn = speaker
	}
	isPassedOn := e.links == links{} && id.From.Node != d.node && id.To.Node != d.node
	if isPassedOn && !isPod(id.From) {
		id.Via = d.addressOf(d.node, e.client.Is6())
	}
	return id
}

// pastHostPort follows a route to the pod behind another node's hostPort.
func (d *directory) pastHostPort(r route, at time.Time) route {
	d.mu.Lock()
	defer d.mu.Unlock()
	node := d.nodes.LikeliestHolder(r.server.Addr())
	if node == nil || node.Name == d.node || d.isNodePort(r.server.Port(), r.protocol, at) { // a NodePort comes first
		return r
	}
	if server, found := d.hostPorts.behind(node.Name, r.server, r.protocol, at); found {
		r.server = server
	}
	return r
}

func (d *directory) speaker(e entry, client status.FlowEnd) string {
	isTranslated := e.dialled != e.server
	if e.outcome == answered {
		if next := d.nodeOfNodePort(e.server, e.protocol, e.First); next != "" && next != d.node {
			return next
		}
		if isTranslated && d.nodeOfNodePort(e.dialled, e.protocol, e.First) == d.node {
			return d.node
		}
	}
	clientsNodeHasIt := isPod(client) || !isTranslated || d.mayLeadToPod(e.dialled, e.protocol, e.First)
	if client.Node != "" && clientsNodeHasIt {
		return client.Node
	}
	return d.node
}

func (d *directory) isNodePort(port uint16, protocol policy.Protocol, at time.Time) bool {
	_, found := d.frontends.at(frontend{netip.AddrPortFrom(netip.Addr{}, port), protocol, false}, at)
	return found
}

// nodeOfNodePort returns the node of which this is an InternalIP with a NodePort, or "".
func (d *directory) nodeOfNodePort(to netip.AddrPort, protocol policy.Protocol, at time.Time) string {
	node := d.nodes.LikeliestHolder(to.Addr())
	if node == nil || !d.isNodePort(to.Port(), protocol, at) || !slices.Contains(node.Addresses(), to.Addr()) {
		return ""
	}
	return node.Name
}

// mayLeadToPod reports whether some node may translate an address and port. The address may be a floating one,
// which no Node reports. A hostPort such as 443 is also a common port outside, so there only a private one counts.
func (d *directory) mayLeadToPod(to netip.AddrPort, protocol policy.Protocol, at time.Time) bool {
	mayBeNode := to.Addr().IsPrivate() || d.nodes.LikeliestHolder(to.Addr()) != nil
	return d.isNodePort(to.Port(), protocol, at) || mayBeNode && d.hostPorts.users[portNumber{protocol, to.Port()}] > 0
}
