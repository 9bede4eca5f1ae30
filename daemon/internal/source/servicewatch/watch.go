// Package servicewatch reads Services and EndpointSlices from the API server and
// cuts them down to the types of package services. It writes nothing.
package servicewatch

import (
	"cmp"
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// Watch joins Services and their slices, which arrive in any order, for all features. Its zero value is ready, and
// asks the API server nothing until the first Follow. It is safe for concurrent use.
type Watch struct {
	start    sync.Once
	services kube.Mirror[services.Service]
	slices   kube.Mirror[ownedSlice]

	// mu is never held during a call to a mirror, since the mirrors call back.
	mu sync.Mutex
	// byService has the slices of each Service, which need not exist, sorted by name.
	byService map[services.Ref][]*services.Slice
	feeds     []*Feed
}

type ownedSlice struct {
	*services.Slice
	owner services.Ref
}

// Feed is one reader's view of a Watch. It is safe for concurrent use.
type Feed struct {
	watch   *Watch
	wake    func()
	changed map[services.Ref]bool
}

// Follow adds a reader. It calls wake, which must not block or call back, whenever Drain or Err has something new.
func (w *Watch) Follow(ctx context.Context, client *kube.Client, wake func()) *Feed {
	w.start.Do(func() {
		w.prepare()
		kube.Fill(ctx, &w.services, client.Services, Service)
		kube.Fill(ctx, &w.slices, client.EndpointSlices, func(o *discoveryv1.EndpointSlice) *ownedSlice {
			if slice, owner := Slice(o); slice != nil {
				return &ownedSlice{slice, owner}
			}
			return nil
		})
	})
	return w.newFeed(wake)
}

func (w *Watch) prepare() {
	w.byService = map[services.Ref][]*services.Slice{}
	w.services.Wake, w.slices.Wake = w.wakeAll, w.wakeAll
	w.services.OnChange = func(key kube.Key, _, _ *services.Service) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.markChanged(services.Ref(key))
	}
	w.slices.OnChange = w.sliceChanged
}

func (w *Watch) newFeed(wake func()) *Feed {
	feed := &Feed{watch: w, wake: wake, changed: map[services.Ref]bool{}}
	w.mu.Lock()
	w.feeds = append(w.feeds, feed)
	w.mu.Unlock()
	w.services.Each(func(key kube.Key, _ *services.Service) {
		w.mu.Lock()
		defer w.mu.Unlock()
		feed.changed[services.Ref(key)] = true
	})
	return feed
}

func (w *Watch) sliceChanged(_ kube.Key, before, after *ownedSlice) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if before != nil {
		isOld := func(s *services.Slice) bool { return s == before.Slice }
		others := slices.DeleteFunc(w.byService[before.owner], isOld)
		w.byService[before.owner] = others
		if len(others) == 0 {
			delete(w.byService, before.owner)
		}
		w.markChanged(before.owner)
	}
	if after != nil {
		list := w.byService[after.owner]
		at, _ := slices.BinarySearchFunc(list, after.Name, func(s *services.Slice, name string) int {
			return cmp.Compare(s.Name, name)
		})
		w.byService[after.owner] = slices.Insert(list, at, after.Slice)
		w.markChanged(after.owner)
	}
}

// markChanged needs mu.
func (w *Watch) markChanged(ref services.Ref) {
	for _, feed := range w.feeds {
		feed.changed[ref] = true
	}
}

func (w *Watch) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, feed := range w.feeds {
		feed.wake()
	}
}

// Drain returns the Services that changed since the last call, and at first all. One that does not exist is nil.
// It returns nothing, and false, until all Services and all slices have been seen.
func (f *Feed) Drain() (changes map[services.Ref]*services.Service, synced bool) {
	w := f.watch
	if w.services.Revision() == 0 || w.slices.Revision() == 0 {
		return nil, false
	}
	w.mu.Lock()
	changed := f.changed
	f.changed = map[services.Ref]bool{}
	w.mu.Unlock()
	changes = make(map[services.Ref]*services.Service, len(changed))
	for ref := range changed {
		changes[ref] = w.withSlices(w.services.Get(kube.Key(ref)))
	}
	return changes, true
}

func (w *Watch) withSlices(service *services.Service) *services.Service {
	if service == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	joined := *service
	joined.Slices = slices.Clone(w.byService[service.Ref])
	return &joined
}

// Err returns the cause while a watch is refused, or has long been failing.
func (f *Feed) Err() error { return cmp.Or(f.watch.services.Err(), f.watch.slices.Err()) }

// FollowNode calls changed with each version of one Node, until ctx ends. A Node that is gone is leaving.
func FollowNode(ctx context.Context, client *kube.Client, name string, changed func(*services.Node)) {
	convert := func(o *corev1.Node) *services.Node { return new(Node(o)) }
	kube.OneNode(name, convert, func(n *services.Node) {
		changed(cmp.Or(n, &services.Node{Name: name, Leaving: true}))
	}).Follow(ctx, client.Nodes)
}
