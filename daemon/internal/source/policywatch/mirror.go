package policywatch

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// outage is how long a watch may fail before that is worth a person's time.
const outage = 30 * time.Second

// mirror holds the cut-down objects of one resource.
type mirror[V any] struct {
	changed func()

	mu      sync.Mutex
	objects map[policy.Ref]*V // nil until the first complete list
	// revision counts changes of objects.
	revision     uint64
	failingSince time.Time
	err          error
}

// entry has no value if the object is of no interest.
type entry[V any] struct {
	key   policy.Ref
	value *V
}

func startMirror[O kube.Object, V any](ctx context.Context, group *rest.RESTClient, resource string, convert func(
	O,
) *V, changed func()) *mirror[V] {
	m := &mirror[V]{changed: changed}
	go watchInto(m, group, resource, convert).Run(ctx)
	return m
}

func watchInto[O kube.Object, V any](
	m *mirror[V], group *rest.RESTClient, resource string, convert func(O) *V,
) kube.Watch[O, entry[V]] {
	return kube.Watch[O, entry[V]]{
		Group: group, Resource: resource,
		Convert: func(o O) entry[V] {
			return entry[V]{policy.Ref{Namespace: o.GetNamespace(), Name: o.GetName()}, convert(o)}
		},
		OnReplace: m.replace,
		OnUpdate:  m.update,
		OnDelete:  func(e entry[V]) { m.update(entry[V]{key: e.key}) },
		OnError:   func(err error) { m.report(resource, err) },
	}
}

func (m *mirror[V]) replace(entries []entry[V]) {
	objects := make(map[policy.Ref]*V, len(entries))
	for _, e := range entries {
		if e.value != nil {
			objects[e.key] = e.value
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects = objects
	m.revision++
	m.changed()
}

// update ignores the many writes, such as a pod's readiness, that mean nothing to policy.
func (m *mirror[V]) update(e entry[V]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case reflect.DeepEqual(m.objects[e.key], e.value):
		return
	case e.value == nil:
		delete(m.objects, e.key)
	default:
		m.objects[e.key] = e.value
	}
	m.revision++
	m.changed()
}

// report keeps the first error of a lasting failure, so that its text is stable.
func (m *mirror[V]) report(resource string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		m.failingSince = time.Time{}
		if m.err != nil {
			m.err = nil
			m.changed()
		}
		return
	}
	if m.failingSince.IsZero() {
		m.failingSince = time.Now()
	}
	if m.err == nil && (apierrors.IsForbidden(err) || time.Since(m.failingSince) > outage) {
		m.err = fmt.Errorf("watching %s: %w", resource, err)
		m.changed()
	}
}

// each visits every object, unless the first list is still under way.
func (m *mirror[V]) each(visit func(policy.Ref, *V)) (revision uint64, synced bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, value := range m.objects {
		visit(key, value)
	}
	return m.revision, m.objects != nil
}

func (m *mirror[V]) currentRevision() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.revision
}

func (m *mirror[V]) failure() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}
