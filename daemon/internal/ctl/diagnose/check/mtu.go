package check

import (
	"cmp"
	"fmt"
	"slices"
)

// mismatchedMTUs finds nodes whose pods send packets that another node's uplink cannot take. No probe shows that, as
// each has the size that fits both ends: TCP agrees on one too, and only large UDP is lost.
func mismatchedMTUs(groups []*group) (findings []Finding) {
	var members []*member
	for _, g := range groups {
		for _, m := range g.members {
			if m.out == nil {
				members = append(members, m)
			}
		}
	}
	if len(members) == 0 {
		return nil
	}
	smallest := slices.MinFunc(members, func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.status.Underlay.MTU, b.status.Underlay.MTU),
			cmp.Compare(a.status.MTU, b.status.MTU))
	})
	small := smallest.status
	for _, m := range members {
		large := m.status
		if large.MTU <= small.MTU || large.Underlay.MTU == small.Underlay.MTU {
			continue
		}
		evidence := fmt.Sprintf("The uplink of %s has MTU %d and its pods %d, but the uplink of %s has MTU %d and its "+
			"pods %d. Larger packets are lost on the way there, so UDP fails where TCP works.",
			m.name, large.Underlay.MTU, large.MTU, smallest.name, small.Underlay.MTU, small.MTU)
		remedy := fmt.Sprintf("Give all uplinks the same MTU, or run every podwayd with --mtu %d and recreate "+
			"the pods.",
			small.MTU)
		findings = append(findings, (&way{from: m, to: smallest}).between(MTUMismatch, evidence, remedy))
	}
	return findings
}
