package egress

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

func TestDifferenceAgreesWithASearchOfEachList(t *testing.T) {
	random := rand.New(rand.NewPCG(27, 0))
	draw := func() (nodes Nodes) {
		for i := range 8 {
			if random.IntN(3) > 0 {
				nodes.Members = append(nodes.Members, &Member{Name: fmt.Sprint("n", i), Cordoned: random.IntN(3) == 0})
			}
		}
		return nodes
	}
	only := func(in, other Nodes) (members []*Member) {
		for _, m := range in.Members {
			if !slices.ContainsFunc(other.Members, func(o *Member) bool { return reflect.DeepEqual(m, o) }) {
				members = append(members, m)
			}
		}
		return members
	}
	for round := range 500 {
		before, after := draw(), draw()
		gone, fresh := Difference(before, after)
		if !slices.Equal(gone.Members, only(before, after)) || !slices.Equal(fresh.Members, only(after, before)) {
			t.Fatalf("round %d: %d members are gone and %d fresh, want %d and %d", round, len(gone.Members),
				len(fresh.Members), len(only(before, after)), len(only(after, before)))
		}
	}
}
