package flows

import (
	"context"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/ctl/observe/follow"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

// Drops is what policy has refused.
type Drops struct {
	Drops []status.Drop
	// Notes say, in sentences, what the drops leave out.
	Notes []string
}

// ReadDrops delivers the drops that have a pod at either end, and with goOn then each drop that has grown.
// A node that records flows answers from that record, and any other from its log.
func ReadDrops(ctx context.Context, nodes *access.Group, pod status.Ref, goOn bool, warn func(error),
	deliver func(answer Drops, first bool) error,
) error {
	poll := follow.Poll[dropView, Drops]{Nodes: nodes, Follow: goOn, Warn: warn}
	poll.Read = func(ctx context.Context, node follow.Node, view *dropView) (Drops, error) {
		return view.read(ctx, node, pod)
	}
	return poll.Run(ctx, func(answers []Drops, first bool) error {
		var all Drops
		for _, answer := range answers {
			all.Drops = append(all.Drops, answer.Drops...)
			all.Notes = append(all.Notes, answer.Notes...)
		}
		all.Drops = slices.DeleteFunc(all.Drops, func(d status.Drop) bool {
			return !pod.Selects(d.From.Pod) && !pod.Selects(d.To.Pod)
		})
		return deliver(all, first)
	})
}

// dropView is what has been read of one node's drops.
type dropView struct {
	// logged is the time of the log's last drop, by the node's clock.
	logged   int64
	recorded status.FlowCursor
	// sums counts the connections that the record has.
	sums map[dropKey]*status.Drop
}

type dropKey struct {
	from, to            netip.Addr
	fromPod, toPod      status.Ref
	direction, protocol string
	port                uint16
	dryRun, isolated    bool
}

func keyOf(d status.Drop) dropKey {
	return dropKey{
		d.From.Address, d.To.Address, d.From.Pod, d.To.Pod, d.Direction, d.Protocol, d.Port, d.DryRun, d.Isolated,
	}
}

func (v *dropView) read(ctx context.Context, node follow.Node, pod status.Ref) (Drops, error) {
	logged, err := session.Drops.Call(ctx, node.Client, v.logged)
	if err != nil {
		return Drops{}, err
	}
	answer := Drops{Drops: logged}
	// A release without flows does not know the question.
	if isOn, _ := session.RecordsFlows.Call(ctx, node.Client, session.None{}); isOn {
		query := status.FlowQuery{Pod: pod, Verdicts: []status.Verdict{status.Denied, status.DryRun}}
		recorded, err := readNode(ctx, node, query, &v.recorded)
		if err == nil { // otherwise the node has recorded nothing yet, or cannot, and the log is all there is
			answer = Drops{v.merge(recorded.Flows, logged), recorded.Notes}
		} else if v.logged == 0 && len(logged) > 0 {
			answer.Notes = []string{"Some drops come from the log alone: " + err.Error()}
		}
	}
	if len(logged) > 0 {
		v.logged = logged[len(logged)-1].Time.UnixNano()
	}
	return answer, nil
}

// merge returns the drops that are new or have grown. The record gives the counts, some seconds late. The log is
// there at once, so a drop that only the log has shows as one connection until the record has it.
func (v *dropView) merge(recorded []status.Flow, logged []status.Drop) (changed []status.Drop) {
	if v.sums == nil {
		v.sums = map[dropKey]*status.Drop{}
	}
	shown := map[*status.Drop]uint64{} // the count that each of the touched drops had before
	add := func(d status.Drop) {
		sum := v.sums[keyOf(d)]
		if sum == nil {
			v.sums[keyOf(d)], shown[&d] = &d, 0
			return
		}
		if _, isTouched := shown[sum]; !isTouched {
			shown[sum] = max(sum.Count, 1)
		}
		*sum = addDrops(*sum, d)
	}
	for _, flow := range recorded {
		if isJudgedHere(flow) {
			add(flow.AsDrop())
		}
	}
	for _, d := range logged {
		d.Count = 0
		add(d)
	}
	for sum, before := range shown {
		d := *sum
		d.Count = max(d.Count, 1)
		if d.Count > before {
			changed = append(changed, d)
		}
	}
	return changed
}

// isJudgedHere is false for a flow that is another node's drop.
func isJudgedHere(flow status.Flow) bool {
	if flow.Direction == "egress" {
		return flow.From.Node == flow.Node
	}
	return flow.To.Node == flow.Node
}

// addDrops takes the labels and the policies from the later of the two.
func addDrops(a, b status.Drop) status.Drop {
	if a.Time.After(b.Time) {
		a, b = b, a
	}
	b.Count += a.Count
	if a.First.Before(b.First) {
		b.First = a.First
	}
	return b
}
