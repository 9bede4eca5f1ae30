// Package servicewatch reads Services and EndpointSlices from the API server and
// cuts them down to the types of package services. It writes nothing.
package servicewatch

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// outage is how long a watch may fail before that is worth a person's time.
const outage = 30 * time.Second

// Watch is the one watch that all features share. Its zero value is ready, and
// asks the API server nothing until the first Follow. It is safe for concurrent use.
type Watch struct {
	start sync.Once

	mu       sync.Mutex
	store    store
	feeds    []*Feed
	failures [2]failure
}

type failure struct {
	since time.Time
	err   error
}

// Feed is one reader's view of a Watch. It is safe for concurrent use.
type Feed struct {
	watch *Watch
	wake  func()
	// changed is nil until the first Drain.
	changed map[services.Ref]bool
}

// Follow adds a reader. It calls wake, which must not block or call back, whenever Drain or Err has something new.
func (w *Watch) Follow(ctx context.Context, client *kube.Client, wake func()) *Feed {
	feed := &Feed{watch: w, wake: wake}
	w.mu.Lock()
	w.feeds = append(w.feeds, feed)
	w.mu.Unlock()
	w.start.Do(func() {
		w.store = newStore(w.tell)
		go w.followServices(ctx, client)
		go w.followSlices(ctx, client)
	})
	return feed
}

// Drain returns the Services that changed since the last call, and at first all. One that is gone is nil.
// It returns nothing, and false, until all Services and all slices have been seen.
func (f *Feed) Drain() (changes map[services.Ref]*services.Service, synced bool) {
	f.watch.mu.Lock()
	defer f.watch.mu.Unlock()
	store := &f.watch.store
	if !store.synced() {
		return nil, false
	}
	changes = map[services.Ref]*services.Service{}
	if f.changed == nil {
		for ref, s := range store.services {
			changes[ref] = s
		}
	}
	for ref := range f.changed {
		changes[ref] = store.services[ref]
	}
	f.changed = map[services.Ref]bool{}
	return changes, true
}

// Err returns the cause while a watch is refused, or has long been failing.
func (f *Feed) Err() error {
	f.watch.mu.Lock()
	defer f.watch.mu.Unlock()
	return cmp.Or(f.watch.failures[0].err, f.watch.failures[1].err)
}

// tell needs mu.
func (w *Watch) tell(ref services.Ref) {
	for _, feed := range w.feeds {
		if feed.changed != nil {
			feed.changed[ref] = true
			feed.wake()
		}
	}
}

// wakeAll needs mu.
func (w *Watch) wakeAll() {
	for _, feed := range w.feeds {
		feed.wake()
	}
}

func locked[T any](w *Watch, do func(T)) func(T) {
	return func(value T) {
		w.mu.Lock()
		defer w.mu.Unlock()
		do(value)
	}
}

func (w *Watch) followServices(ctx context.Context, client *kube.Client) {
	kube.Watch[*corev1.Service, serviceEvent]{
		Group: client.Core, Resource: "services",
		Convert: func(o *corev1.Service) serviceEvent {
			return serviceEvent{services.Ref{Namespace: o.Namespace, Name: o.Name}, Service(o)}
		},
		OnReplace: locked(w, func(all []serviceEvent) {
			w.store.replaceServices(all)
			w.wakeAll()
		}),
		OnUpdate: locked(w, w.store.setService),
		OnDelete: locked(w, func(e serviceEvent) { w.store.setService(serviceEvent{ref: e.ref}) }),
		OnError:  locked(w, func(err error) { w.report(&w.failures[0], "services", err) }),
	}.Run(ctx)
}

func (w *Watch) followSlices(ctx context.Context, client *kube.Client) {
	kube.Watch[*discoveryv1.EndpointSlice, sliceEvent]{
		Group: client.Discovery, Resource: "endpointslices", Labels: "!" + corev1.IsHeadlessService,
		Convert: func(o *discoveryv1.EndpointSlice) sliceEvent {
			slice, owner := Slice(o)
			return sliceEvent{services.Ref{Namespace: o.Namespace, Name: o.Name}, owner, slice}
		},
		OnReplace: locked(w, func(all []sliceEvent) {
			w.store.replaceSlices(all)
			w.wakeAll()
		}),
		OnUpdate: locked(w, w.store.setSlice),
		OnDelete: locked(w, func(e sliceEvent) { w.store.setSlice(sliceEvent{ref: e.ref}) }),
		OnError:  locked(w, func(err error) { w.report(&w.failures[1], "endpointslices", err) }),
	}.Run(ctx)
}

// report keeps the first error of a lasting failure, so that its text is stable. It needs mu.
func (w *Watch) report(f *failure, resource string, err error) {
	before := f.err
	switch {
	case err == nil:
		*f = failure{}
	case f.since.IsZero():
		f.since = time.Now()
	}
	if err != nil && f.err == nil && (apierrors.IsForbidden(err) || time.Since(f.since) > outage) {
		f.err = fmt.Errorf("watching %s: %w", resource, err)
	}
	if (before == nil) != (f.err == nil) {
		w.wakeAll()
	}
}

// FollowNode calls changed with each version of one Node, until ctx ends.
func FollowNode(ctx context.Context, client *kube.Client, name string, changed func(services.Node)) {
	gone := services.Node{Name: name, Leaving: true}
	kube.Watch[*corev1.Node, services.Node]{
		Group: client.Core, Resource: "nodes", Fields: "metadata.name=" + name, Convert: Node,
		OnReplace: func(found []services.Node) { changed(append(found, gone)[0]) },
		OnUpdate:  changed,
		OnDelete:  func(services.Node) { changed(gone) },
	}.Run(ctx)
}
