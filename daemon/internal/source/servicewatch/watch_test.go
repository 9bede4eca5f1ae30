package servicewatch

import (
	"testing"

	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/source/kube"
)

func TestSlicesFollowTheirLabelAndMayComeFirst(t *testing.T) {
	w := &Watch{}
	w.prepare()
	feed := w.newFeed(func() {})
	a, b, slice := services.Ref{Name: "a"}, services.Ref{Name: "b"}, kube.Key{Name: "x"}
	expect := func(want map[services.Ref]int) {
		t.Helper()
		changes, _ := feed.Drain()
		if len(changes) != len(want) {
			t.Fatalf("changed: %v, want %v", changes, want)
		}
		for ref, count := range want {
			if got := changes[ref]; count < 0 && got != nil || count >= 0 && len(got.Slices) != count {
				t.Fatalf("%s is %+v, want %d slices", ref, got, count)
			}
		}
	}
	named := func(refs ...services.Ref) map[kube.Key]*services.Service {
		all := map[kube.Key]*services.Service{}
		for _, ref := range refs {
			all[kube.Key(ref)] = &services.Service{Ref: ref}
		}
		return all
	}

	w.slices.Replace(map[kube.Key]*ownedSlice{slice: {&services.Slice{Name: "x"}, a}})
	if _, synced := feed.Drain(); synced {
		t.Fatal("synced before the Services were listed")
	}
	w.services.Replace(named(a, b))
	expect(map[services.Ref]int{a: 1, b: 0})
	w.services.Replace(named(a, b))
	expect(nil)
	w.slices.Set(slice, &ownedSlice{&services.Slice{Name: "x"}, b})
	expect(map[services.Ref]int{a: 0, b: 1})
	w.slices.Replace(nil)
	w.services.Replace(named(b))
	expect(map[services.Ref]int{a: -1, b: 0})
	feed = w.newFeed(func() {})
	expect(map[services.Ref]int{b: 0})
}
