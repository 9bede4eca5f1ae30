package servicewatch

import (
	"slices"
	"testing"

	"github.com/podway/podway/daemon/internal/model/services"
)

func TestSlicesFollowTheirLabelAndMayComeFirst(t *testing.T) {
	w := &Watch{}
	w.store = newStore(w.tell)
	feed := &Feed{watch: w, wake: func() {}}
	w.feeds = []*Feed{feed}
	a, b, slice := services.Ref{Name: "a"}, services.Ref{Name: "b"}, services.Ref{Name: "x"}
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
	both := func() []serviceEvent {
		return []serviceEvent{{a, &services.Service{Ref: a}}, {b, &services.Service{Ref: b}}}
	}

	w.store.replaceSlices([]sliceEvent{{slice, a, &services.Slice{Name: "x"}}})
	if _, synced := feed.Drain(); synced {
		t.Fatal("synced before the Services were listed")
	}
	w.store.replaceServices(both())
	expect(map[services.Ref]int{a: 1, b: 0})
	w.store.replaceServices(both())
	expect(nil)
	w.store.setSlice(sliceEvent{slice, b, &services.Slice{Name: "x"}})
	expect(map[services.Ref]int{a: 0, b: 1})
	w.store.replaceSlices(nil)
	w.store.replaceServices(slices.Delete(both(), 0, 1))
	expect(map[services.Ref]int{a: -1, b: 0})
}
