package check

import (
	"context"
	"fmt"
	"strings"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

// realPodLabel is on every real pod of a check, so that a policy can admit them.
const realPodLabel, realPodName = "app.kubernetes.io/name", "podwayctl-check"

// dropsFrom returns what policy has refused of a real pod, by protocol: on its own node, or else on
// another node of the group, where the policies of the destination apply.
func (g *group) dropsFrom(ctx context.Context, m *member, pod string) map[string]status.Drop {
	sender := status.Ref{Namespace: g.Namespace, Name: pod}
	byProtocol := map[string]status.Drop{}
	ask := func(node string) {
		client, err := g.Dial(ctx, node)
		if err != nil {
			return
		}
		defer client.Close()
		drops, _ := session.Drops.Call(ctx, client, 0) // without them, the finding names no policy
		for _, drop := range drops {
			if drop.From.Pod == sender && !drop.DryRun {
				byProtocol[drop.Protocol] = drop
			}
		}
	}
	ask(m.name)
	for _, other := range g.members {
		if other != m && other.out == nil && len(byProtocol) == 0 {
			ask(other.name)
		}
	}
	return byProtocol
}

// blamePolicy adds the finding for a try that a policy has refused.
func (m *member) blamePolicy(failure string, drop status.Drop) {
	why := "is denied by " + drop.DeniedBy
	if drop.DeniedBy == "" {
		var names []string
		for _, policy := range drop.IsolatedBy {
			names = append(names, policy.String())
		}
		why = fmt.Sprintf("matches no %s rule of the NetworkPolicies [%s]", drop.Direction, strings.Join(names, ", "))
	}
	m.find(DeniedByPolicy,
		fmt.Sprintf("%s. Its connection to %s port %d/%s %s.", failure, drop.To, drop.Port, drop.Protocol, why),
		fmt.Sprintf("The network works as the policies say. To check DNS and Services, allow the pods of namespace "+
			"%s that have the label %s=%s. To leave them out, run check with --pods=false.",
			drop.From.Pod.Namespace, realPodLabel, realPodName))
}
