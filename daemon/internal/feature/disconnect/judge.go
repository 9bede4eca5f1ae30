package disconnect

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/owned"
)

// judge finds the flows that the node's rules would refuse as new ones, and counts them.
type judge struct {
	node    string
	rules   *policy.InForce
	request status.Disconnect
	// podAddrs are those of the node's pods, and nodeAddrs the node's own.
	podAddrs, nodeAddrs map[netip.Addr]bool
	// judged holds nil for connections that are allowed, or not asked about.
	judged map[ends]*status.Connections
}

// ends are what all connections with the same verdict share.
type ends struct {
	flow    policy.Flow
	dialled netip.AddrPort
}

func newJudge(node string, rules *policy.InForce, request status.Disconnect) (*judge, error) {
	if !rules.View.Has(request.Namespace, request.Pod) {
		return nil, fmt.Errorf("the cluster has no pod or namespace %.320q", path.Join(request.Namespace, request.Pod))
	}
	j := &judge{
		node: node, rules: rules, request: request,
		podAddrs: map[netip.Addr]bool{}, nodeAddrs: map[netip.Addr]bool{}, judged: map[ends]*status.Connections{},
	}
	for _, local := range rules.View.Locals() {
		for _, addr := range local.Addrs {
			j.podAddrs[addr] = true
		}
	}
	own, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("listing the node's addresses: %w", err)
	}
	for _, addr := range own {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			j.nodeAddrs[prefix.Addr()] = true
		}
	}
	return j, nil
}

// refuses judges the real two ends: the client before any masquerade, and the server after any Service.
func (j *judge) refuses(entry conntrack.Flow) bool {
	client, server := entry.Original.Source.Addr(), entry.Reply.Source
	translated := entry.Original.Dest != server
	concernsPod := j.podAddrs[client] || j.podAddrs[server.Addr()] || translated
	if entry.Mark == owned.ConnMarkEnded || j.nodeAddrs[client] || !concernsPod {
		return false
	}
	key := ends{flow: policy.Flow{
		Src: client, Dst: server.Addr(), Protocol: policy.Protocol(entry.Protocol), Port: server.Port(),
	}}
	if translated {
		key.dialled = entry.Original.Dest
	}
	group, known := j.judged[key]
	if !known {
		group = j.decide(key)
		j.judged[key] = group
	}
	if group != nil {
		group.Count++
	}
	return group != nil
}

func (j *judge) decide(key ends) *status.Connections {
	flow := key.flow
	from, to := j.end(j.rules.View.Unaliased(flow.Src)), j.end(flow.Dst)
	if !j.wanted(from) && !j.wanted(to) {
		return nil
	}
	subject := [2]netip.Addr{policy.Egress: flow.Src, policy.Ingress: flow.Dst}
	// A node judges its own pods. One that has translated a pod's connection judges both ends, since
	// a connection from before the first policy may be masqueraded, so that no other node knows them.
	bothEnds := key.dialled.IsValid() && from.Pod.Name != ""
	for _, d := range []policy.Direction{policy.Egress, policy.Ingress} {
		if !j.podAddrs[subject[d]] && !bothEnds {
			continue
		}
		if decision := j.rules.DecideNow(d, flow); !decision.Allowed() {
			return &status.Connections{
				Node: j.node, Direction: d.String(), From: from, To: to, Protocol: flow.Protocol.Describe(),
				Port: flow.Port, Dialled: key.dialled, Reason: decision.String(),
			}
		}
	}
	return nil
}

func (j *judge) end(addr netip.Addr) status.DropEnd {
	end := status.DropEnd{Address: addr}
	if pod := j.rules.View.Owner(addr); pod != nil {
		end.Pod = status.Ref(pod.Ref)
	}
	return end
}

func (j *judge) wanted(end status.DropEnd) bool {
	return cmp.Or(j.request.Namespace, end.Pod.Namespace) == end.Pod.Namespace &&
		cmp.Or(j.request.Pod, end.Pod.Name) == end.Pod.Name
}

// connections returns what was refused, by client and server.
func (j *judge) connections() []status.Connections {
	refused := []status.Connections{}
	for _, group := range j.judged {
		if group != nil {
			refused = append(refused, *group)
		}
	}
	slices.SortFunc(refused, func(a, b status.Connections) int {
		return cmp.Or(a.From.Address.Compare(b.From.Address), a.To.Address.Compare(b.To.Address),
			cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol), a.Dialled.Compare(b.Dialled))
	})
	return refused
}
