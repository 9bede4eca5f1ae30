package balancer

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// Obstacle is why no node may announce an address.
type Obstacle struct {
	// Reason completes the sentence "No node answers for the address, as ...", and gives the remedy.
	Reason string
	// Setup says that the cluster's operator has to act. Otherwise it is the Service's owner.
	Setup bool
}

// Obstacle returns the zero value if some node may announce an address, on a LAN or, with bgp, to a router.
// All nodes that are up to date give the same answer.
func (v *View) Obstacle(addr netip.Addr, bgp bool) Obstacle {
	a := v.Addresses[addr]
	onLAN := slices.ContainsFunc(v.Members, func(m Member) bool { return m.Reaches(addr) })
	switch {
	case !onLAN && !bgp:
		return Obstacle{"no node's link has a subnet that holds it; choose --load-balancer-cidr inside the LAN's " +
			"subnet, or announce it by BGP", true}
	case !a.HasEndpoints && (a.Local || !onLAN):
		return Obstacle{Reason: "the Service has no ready endpoint"}
	case a.Local && len(a.Nodes) == 0:
		return Obstacle{Reason: "no node has a ready endpoint of every Service that shares it with " +
			"externalTrafficPolicy Local"}
	}
	var labelled, leaving, elsewhere string
	for _, m := range slices.Backward(v.Members) {
		switch {
		case !a.HasEndpointOn(m.Name):
		case !bgp && !m.Reaches(addr):
			elsewhere = m.Name
		case m.Exclusion == cluster.ExcludedByLabel:
			labelled = m.Name
		case m.Exclusion == cluster.Leaving:
			leaving = m.Name
		default:
			return Obstacle{}
		}
	}
	switch {
	case labelled != "":
		return Obstacle{fmt.Sprintf("node %s, which could, has the label %s; remove that with "+
			"\"kubectl label node %[1]s %[2]s-\"", labelled, cluster.ExcludeLabel), true}
	case leaving != "":
		return Obstacle{Reason: fmt.Sprintf("node %s, which could, is shutting down or being removed", leaving)}
	case elsewhere != "":
		return Obstacle{Reason: fmt.Sprintf("externalTrafficPolicy is Local, and the endpoints are on nodes that "+
			"have no link to its subnet, such as %s; move a pod, or use the policy Cluster", elsewhere)}
	}
	return Obstacle{Reason: "externalTrafficPolicy is Local, and no endpoint's nodeName is a Node; use the policy " +
		"Cluster"}
}
