package wake

import (
	"sync"
	"sync/atomic"
)

// Value is the latest version of something that one part makes and others
// read. A version never changes once it is set, so a slow reader holds up
// nobody. It is safe for concurrent use.
type Value[T any] struct {
	latest atomic.Pointer[T]

	mu        sync.Mutex
	listeners []func()
}

// Get returns the latest version, or nil before the first.
func (v *Value[T]) Get() *T { return v.latest.Load() }

// Set publishes a version.
func (v *Value[T]) Set(version *T) {
	v.latest.Store(version)
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, listener := range v.listeners {
		listener()
	}
}

// OnChange has a function, which must not block, called after each Set.
func (v *Value[T]) OnChange(listener func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.listeners = append(v.listeners, listener)
}

// OnChangeOf is OnChange for a listener that depends on only one aspect of the value.
func OnChangeOf[T any, A comparable](v *Value[T], aspect func(*T) A, listener func()) {
	var last *A
	v.OnChange(func() {
		if now := aspect(v.Get()); last == nil || now != *last {
			last = &now
			listener()
		}
	})
}
