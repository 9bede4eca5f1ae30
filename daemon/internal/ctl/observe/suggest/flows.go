package suggest

import (
	"fmt"
	"net/netip"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

// ForFlows returns the policies that admit the given flows, whatever their verdicts, and says what none admits.
// It writes policies only for the ends that covers accepts, or for all pods if covers is nil. Such a
// policy isolates its pods, so the flows must be all that those pods need. nodes may be nil: see Policies.
func ForFlows(flows []status.Flow, nodes []netip.Addr, covers func(status.FlowEnd, policy.Direction) bool) (
	policies []*networkingv1.NetworkPolicy, notes []string,
) {
	var needs []status.Drop
	for _, flow := range flows {
		ends := map[policy.Direction]status.FlowEnd{policy.Egress: flow.From, policy.Ingress: flow.To}
		for direction, own := range ends {
			fromOwnNode := flow.From.Group() == "node/"+own.Node && flow.From.Pod.Name == "" && !flow.Via.IsValid()
			needsNoRule := flow.From.Address == flow.To.Address || fromOwnNode
			if own.Pod.Name == "" || needsNoRule || covers != nil && !covers(own, direction) {
				continue
			}
			need := flow.AsDrop()
			need.Direction = direction.String()
			needs = append(needs, need)
			if flow.To.Name != "" {
				notes = append(notes, fmt.Sprintf("Admitted the addresses that %s has had so far. To follow the name, "+
					"use a ClusterNetworkPolicy with domainNames.", flow.To.Name))
			}
		}
	}
	return admit(needs, nodes, notes)
}
