package kube

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// outage is how long a watch may fail before that is worth a person's time.
const outage = 30 * time.Second

// Mirror holds the cut-down objects of one kind. A value never changes once it is in the mirror.
// It is safe for concurrent use. Its functions must not block, or call the mirror.
type Mirror[V any] struct {
	// Namespace is empty for all.
	Namespace string
	// Wake is called whenever the mirror has something new.
	Wake func()
	// OnChange, which may be nil, gets each object that changes. It is nil before it exists, and afterwards.
	OnChange func(key Key, before, after *V)

	mu           sync.Mutex
	objects      map[Key]*V // nil until the first complete list
	revision     uint64
	failingSince time.Time
	err          error
}

// NewMirror returns a mirror of all namespaces, which is filled until ctx ends.
func NewMirror[O Object, V any](ctx context.Context, kind *Kind[O], convert func(O) *V, wake func()) *Mirror[V] {
	m := &Mirror[V]{Wake: wake}
	Fill(ctx, m, kind, convert)
	return m
}

// Fill keeps a mirror up to date until ctx ends. convert returns nil for an object that is of no interest.
func Fill[O Object, V any](ctx context.Context, m *Mirror[V], kind *Kind[O], convert func(O) *V) {
	Reader[O, V]{
		Namespace: m.Namespace, Convert: convert, OnReplace: m.Replace, OnUpdate: m.Set,
		OnError: func(err error) { m.Report(kind.resource, err) },
	}.Follow(ctx, kind)
}

// Replace gives the complete set.
func (m *Mirror[V]) Replace(objects map[Key]*V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.revision
	if m.objects == nil {
		m.objects = make(map[Key]*V, len(objects))
		m.revision++
	}
	for key := range m.objects {
		if objects[key] == nil {
			m.set(key, nil)
		}
	}
	for key, value := range objects {
		m.set(key, value)
	}
	if m.revision != before {
		m.Wake()
	}
}

// Set replaces one object, or deletes it if value is nil. It follows Replace.
func (m *Mirror[V]) Set(key Key, value *V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.set(key, value) {
		m.Wake()
	}
}

// set ignores the many writes that leave the cut-down object as it was.
func (m *Mirror[V]) set(key Key, value *V) (changed bool) {
	before := m.objects[key]
	switch {
	case reflect.DeepEqual(before, value):
		return false
	case value == nil:
		delete(m.objects, key)
	default:
		m.objects[key] = value
	}
	m.revision++
	if m.OnChange != nil {
		m.OnChange(key, before, value)
	}
	return true
}

// Report takes the state of the watch. It keeps the first error of a lasting failure, so that Err's text is stable.
func (m *Mirror[V]) Report(resource string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.err
	switch {
	case err == nil:
		m.failingSince, m.err = time.Time{}, nil
	case m.failingSince.IsZero():
		m.failingSince = time.Now()
	}
	if err != nil && m.err == nil && (apierrors.IsForbidden(err) || time.Since(m.failingSince) > outage) {
		m.err = fmt.Errorf("watching %s: %w", resource, err)
	}
	if (before == nil) != (m.err == nil) {
		m.Wake()
	}
}

// Each visits every object in no order, and returns the Revision that it saw.
func (m *Mirror[V]) Each(visit func(Key, *V)) (revision uint64, synced bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, value := range m.objects {
		visit(key, value)
	}
	return m.revision, m.objects != nil
}

// Get returns one object, or nil.
func (m *Mirror[V]) Get(key Key) *V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.objects[key]
}

// Revision is 0 until the first complete list, and then grows with each change.
func (m *Mirror[V]) Revision() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.revision
}

// Err returns the cause while the watch is refused, or has long been failing.
func (m *Mirror[V]) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}
