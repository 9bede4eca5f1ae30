package metrics

import (
	"testing"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

func TestDropsNeverFall(t *testing.T) {
	var d drops
	for _, step := range []struct {
		what   string
		denied map[string]uint64
		want   uint64
	}{
		{"two pods", map[string]uint64{"a": 5, "b": 2}, 7},
		{"no change", map[string]uint64{"a": 5, "b": 2}, 7},
		{"a pod goes", map[string]uint64{"b": 3}, 8},
		{"the ruleset is flushed", map[string]uint64{"b": 1}, 9},
		{"the last policy goes", nil, 9},
	} {
		var s status.Node
		for link, denied := range step.denied {
			s.Policy.Pods = append(s.Policy.Pods, status.IsolatedPod{
				Link: link, Ingress: status.Isolation{Isolated: true, Denied: denied},
			})
		}
		_, sums := d.read(func() status.Node { return s })
		if want := (dropSums{len(step.denied), step.want}); sums[policy.Ingress] != want ||
			sums[policy.Egress] != (dropSums{}) {
			t.Errorf("%s: got %v, want %v for ingress alone", step.what, sums, want)
		}
	}
}
