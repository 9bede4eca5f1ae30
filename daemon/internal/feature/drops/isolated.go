package drops

import (
	"net/netip"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

// describeIsolated names the ends of a flow that "podwayctl isolate" has stopped. rules is nil while no
// policy exists, and other nodes' pods then show by their address.
func describeIsolated(pods *feature.Isolated, rules *policy.InForce, d policy.Direction, flow policy.Flow) status.Drop {
	name := func(addr netip.Addr) status.DropEnd {
		if rules != nil {
			return end(rules.View, addr)
		}
		return status.DropEnd{Address: addr, Pod: pods.Pods[addr]}
	}
	return status.Drop{
		Direction: d.String(), From: name(flow.Src), To: name(flow.Dst), Protocol: flow.Protocol.Describe(),
		Port: flow.Port, Isolated: true,
	}
}

// unlogged returns what isolated pods have tried to send after a time. That is dropped before netfilter sees it.
func (l *listener) unlogged(after time.Time) (drops []status.Drop) {
	pods := l.Isolated.Get()
	if pods == nil {
		return nil
	}
	for _, refused := range pods.Refused() {
		if !refused.Last.After(after) {
			continue
		}
		drop := describeIsolated(pods, l.Policy.Get(), policy.Egress, refused.Flow)
		drop.From = status.DropEnd{Address: refused.Src, Pod: refused.Pod} // whatever source the pod claimed
		drop.Node, drop.First, drop.Time, drop.Count = l.Node.NodeName, refused.First, refused.Last, refused.Packets
		drops = append(drops, drop)
	}
	return drops
}
