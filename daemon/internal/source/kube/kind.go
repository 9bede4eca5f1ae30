package kube

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// gatherReaders is the pause before a watch opens, so that readers that start together share one list.
const gatherReaders = 10 * time.Millisecond

// Key names an object. Namespace is empty for an object of the whole cluster.
type Key struct{ Namespace, Name string }

// Reader takes the objects of one kind, each cut down to a V as it arrives. The On functions must not block.
type Reader[O Object, V any] struct {
	// Namespace is empty for all.
	Namespace string
	// Convert returns nil for an object that is of no interest.
	Convert func(O) *V
	// OnReplace gives the complete set: first, and again whenever the watch has started anew.
	OnReplace func(map[Key]*V)
	// OnUpdate gets nil for an object that is gone or of no interest. The value may be the same as before.
	OnUpdate func(Key, *V)
	// OnError gets each failure to list or watch, and nil once the watch works again. It may be nil.
	// It can be called at the same time as the others.
	OnError func(error)
}

// Follow makes r a reader of a kind until ctx ends. It does not block.
func (r Reader[O, V]) Follow(ctx context.Context, kind *Kind[O]) {
	s := &seat[O]{namespace: r.Namespace}
	s.reader.Store(new(reader[O](r)))
	kind.join(s)
	context.AfterFunc(ctx, func() { kind.leave(s) })
}

// Kind is the one watch of a resource, which all its readers share. It runs only while it has a reader, and keeps
// no object. So it starts anew, with a list, for each reader that joins.
type Kind[O Object] struct {
	group    *rest.RESTClient
	resource string
	// labels is a selector, and may be empty.
	labels string

	mu    sync.Mutex
	seats []*seat[O]
	// stop ends the current watch, which closes stopped when it has made its last call.
	stop    context.CancelFunc
	stopped chan struct{}
}

// NewKind returns a kind that nobody reads yet.
func NewKind[O Object](group *rest.RESTClient, resource string) *Kind[O] {
	return &Kind[O]{group: group, resource: resource}
}

// seat is a reader's place in a watch. It is emptied when the reader leaves, so that the watch can go on.
type seat[O Object] struct {
	namespace string
	reader    atomic.Pointer[reader[O]]
}

func (k *Kind[O]) join(s *seat[O]) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.seats = append(k.seats, s)
	previous := k.stopped
	if previous != nil {
		k.stop()
	}
	ctx, stop := context.WithCancel(context.Background())
	w, stopped := newWatcher(k), make(chan struct{})
	k.stop, k.stopped = stop, stopped
	go func() {
		defer close(stopped)
		if previous != nil {
			<-previous
		}
		if sleep(ctx, gatherReaders) {
			w.run(ctx)
		}
	}()
}

func (k *Kind[O]) leave(s *seat[O]) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s.reader.Store(nil)
	k.seats = slices.DeleteFunc(k.seats, func(other *seat[O]) bool { return other == s })
	if len(k.seats) == 0 {
		k.stop()
	}
}

// reader is a Reader of any V. Each gets back only the values that its own convert made.
type reader[O Object] interface {
	convert(O) any
	replace(items []any, seat int)
	update(Key, any)
	fail(error)
}

func (r Reader[O, V]) convert(o O) any {
	if r.Namespace != "" && r.Namespace != o.GetNamespace() {
		return nil
	}
	return r.Convert(o)
}

func (r Reader[O, V]) replace(items []any, seat int) {
	objects := map[Key]*V{}
	for _, o := range items {
		i := o.(*item)
		if value, _ := i.values[seat].(*V); value != nil {
			objects[i.key()] = value
		}
	}
	r.OnReplace(objects)
}

func (r Reader[O, V]) update(key Key, converted any) {
	value, _ := converted.(*V)
	r.OnUpdate(key, value)
}

func (r Reader[O, V]) fail(err error) {
	if r.OnError != nil {
		r.OnError(err)
	}
}
