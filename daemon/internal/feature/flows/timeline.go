package flows

import (
	"slices"
	"time"
)

// timeline says which value a key had at what time. Its zero value is empty.
type timeline[K, V comparable] struct {
	// tenures are in the order of their beginning.
	tenures map[K][]tenure[V]
	// ended has the keys with a tenure that is over.
	ended map[K]bool
}

type tenure[V any] struct {
	value V
	// until is zero while the tenure lasts.
	from, until time.Time
}

// mostTenures bounds the history of one key, however often its object is rewritten.
const mostTenures = 8

func (t *timeline[K, V]) begin(key K, value V, now time.Time) {
	if t.tenures == nil {
		t.tenures, t.ended = map[K][]tenure[V]{}, map[K]bool{}
	}
	tenures := t.tenures[key]
	isOver := func(old tenure[V]) bool { return !old.until.IsZero() }
	if i := slices.IndexFunc(tenures, isOver); i >= 0 && len(tenures) >= mostTenures {
		tenures = slices.Delete(tenures, i, i+1)
	}
	t.tenures[key] = append(tenures, tenure[V]{value: value, from: now})
}

func (t *timeline[K, V]) end(key K, value V, now time.Time) {
	for i, old := range t.tenures[key] {
		if old.value == value && old.until.IsZero() {
			t.tenures[key][i].until, t.ended[key] = now, true
		}
	}
}

// at returns the newest value that the key had at a time. If it had none, at returns the next one,
// since the API server learns of a pod's address only after the pod has begun to use it.
func (t *timeline[K, V]) at(key K, at time.Time) (value V, found bool) {
	for _, one := range t.tenures[key] {
		switch {
		case one.from.After(at) && found:
			return value, true
		case one.from.After(at):
			return one.value, true
		case one.until.IsZero() || one.until.After(at):
			value, found = one.value, true
		}
	}
	return value, found
}

func (t *timeline[K, V]) has(match func(V) bool) bool {
	for _, tenures := range t.tenures {
		if slices.ContainsFunc(tenures, func(one tenure[V]) bool { return match(one.value) }) {
			return true
		}
	}
	return false
}

// forget drops the tenures that ended before a time.
func (t *timeline[K, V]) forget(before time.Time) {
	for key := range t.ended {
		t.tenures[key] = slices.DeleteFunc(t.tenures[key], func(one tenure[V]) bool {
			return !one.until.IsZero() && one.until.Before(before)
		})
		if !slices.ContainsFunc(t.tenures[key], func(one tenure[V]) bool { return !one.until.IsZero() }) {
			delete(t.ended, key)
		}
		if len(t.tenures[key]) == 0 {
			delete(t.tenures, key)
		}
	}
}
