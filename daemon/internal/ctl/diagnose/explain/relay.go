package explain

import (
	"context"
	"fmt"
	"slices"

	"github.com/podway/podway/daemon/internal/model/policy"
)

// In two cases a pod's connection is translated by another node, which cannot know its two ends: see policy.Denial.

const failsClosed = "That node cannot know the two ends, so it drops the connection if any Deny of a " +
	"ClusterNetworkPolicy could be meant for it, and no Accept counts"

func (w *world) hasDeny() bool { return len(policy.Compile(policy.Enforced(w.policies)).Denials) > 0 }

// translatedAgain says so if a Service's endpoint is itself a NodePort, a hostPort or a Service's address.
func (w *world) translatedAgain(ctx context.Context, q Question, t target) []string {
	if t.kind == Pod {
		return nil
	}
	q.Port, q.PortName = t.port, ""
	var what string
	if service, at, _ := w.serviceAt(ctx, q, t.party); service != nil {
		what = fmt.Sprintf("the %s of %s/%s", at.kind, service.Namespace, service.Name)
	} else if behind, _ := w.hostPortAt(ctx, q, t.party, t.party); len(behind) > 0 {
		what = "the hostPort of " + behind[0].name
	} else {
		return nil
	}
	reason := "the endpoint is itself " + what + ", which another node may translate again"
	if w.hasDeny() {
		reason += ". " + failsClosed
	}
	return []string{reason}
}

// floatingAddress says so if an address that no Node reports may be a node's all the same.
func (w *world) floatingAddress(ctx context.Context, q Question, from, to party) []string {
	if from.kind != Pod || to.kind != Address || to.node != "" || slices.Contains(standIns, to.addrs[0]) ||
		!w.hasDeny() {
		return nil
	}
	to.kind = Node
	service, _, _ := w.serviceAt(ctx, q, to)
	if service == nil {
		return nil
	}
	return []string{fmt.Sprintf("the port is the NodePort of %s/%s, so if %s is a floating address of a node, the "+
		"pod arrives there masqueraded. %s", service.Namespace, service.Name, to.addrs[0], failsClosed)}
}
