package enforce

import (
	"cmp"
	"maps"
	"slices"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/policy"
)

// inUse is the share of a program that the node's pods need. Only that goes
// into the kernel, so a policy that selects no pod here costs no rule.
type inUse struct {
	chains []*policy.Chain
	// depth is, by Direction, the most chains that select one pod.
	depth     [2]int
	podRanges []netipx.IPRange
	denials   []policy.Denial
}

func inUseBy(e policy.Elements) (u inUse) {
	chains := map[*policy.Chain]bool{}
	for _, d := range policy.Directions {
		for _, pod := range e.Isolated[d] {
			u.depth[d] = max(u.depth[d], len(pod.Chains))
		}
		for _, pod := range slices.Concat(e.Isolated[d], e.Subjects[d]) {
			for _, chain := range pod.Chains {
				chains[chain] = true
			}
		}
	}
	u.podRanges, u.denials = e.PodRanges, e.Denials
	u.chains = slices.SortedFunc(maps.Keys(chains), func(a, b *policy.Chain) int {
		return cmp.Or(cmp.Compare(a.Policy.Namespace, b.Policy.Namespace), cmp.Compare(a.Priority, b.Priority),
			cmp.Compare(a.Policy.Name, b.Policy.Name), cmp.Compare(a.Direction, b.Direction))
	})
	return u
}

// sameRules also holds across programs, since the IDs in a step follow from its meaning.
func (u inUse) sameRules(other inUse) bool {
	same := func(a, b *policy.Chain) bool { return a.ID == b.ID && slices.Equal(a.Steps, b.Steps) }
	return u.depth == other.depth && slices.Equal(u.podRanges, other.podRanges) &&
		slices.Equal(u.denials, other.denials) && slices.EqualFunc(u.chains, other.chains, same)
}
