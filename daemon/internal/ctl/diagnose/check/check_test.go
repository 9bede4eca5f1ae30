package check

import (
	"fmt"
	"slices"
	"testing"
)

func TestEveryNodeIsInOneGroupWithPeers(t *testing.T) {
	for _, size := range []int{1, 2, GroupSize, GroupSize + 1, 100, 5000} {
		var nodes []string
		for i := range size {
			nodes = append(nodes, fmt.Sprintf("node%04d", i))
		}
		groups := split(append(nodes, nodes[0]))
		if all := slices.Sorted(slices.Values(slices.Concat(groups...))); !slices.Equal(all, nodes) {
			t.Errorf("the groups of %d nodes hold %d", size, len(all))
		}
		for _, g := range groups {
			if len(g) > GroupSize || len(g) < min(size, GroupSize/2) {
				t.Errorf("%d nodes have a group of %d", size, len(g))
			}
		}
	}
}
