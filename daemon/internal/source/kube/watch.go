package kube

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const (
	// pageSize bounds the memory of a list: a page of Nodes takes about 35 KiB for each while it is decoded.
	pageSize = 100
	// slowAnswer is how long a request may hang before OnError hears of it.
	slowAnswer = 10 * time.Second
	// provenAfter is how long a watch with no event must stay open to count as healthy.
	provenAfter = time.Second
)

// errNoAnswer stands for all the ways in which a closed connection shows, so that the problem's text is stable.
var errNoAnswer = errors.New("the connection ends with no answer, as behind a balancer that has no live API server")

// Object is a pointer to an API type, such as *corev1.Node.
type Object interface {
	runtime.Object
	metav1.Object
}

// watcher follows a resource for a fixed set of readers.
type watcher[O Object] struct {
	*Kind[O]
	store store[O]
	// namespace is empty, unless all readers want the same one.
	namespace string
}

// newWatcher needs the kind's lock.
func newWatcher[O Object](k *Kind[O]) watcher[O] {
	w := watcher[O]{Kind: k, store: slices.Clone(k.seats), namespace: k.seats[0].namespace}
	if slices.ContainsFunc(k.seats, func(s *seat[O]) bool { return s.namespace != w.namespace }) {
		w.namespace = ""
	}
	return w
}

// run follows the resource until ctx ends, retrying for ever.
func (w watcher[O]) run(ctx context.Context) {
	quiet := logr.Discard()
	source := &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch}
	cache.NewReflectorWithOptions(source, &item{}, w.store, cache.ReflectorOptions{
		Name: w.resource, Logger: &quiet,
		Backoff: &wait.Backoff{
			Duration: 200 * time.Millisecond, Factor: 1.5, Jitter: 1, Steps: 20, Cap: 3 * time.Second,
		},
	}).RunWithContext(logr.NewContext(ctx, quiet))
}

func (w watcher[O]) report(ctx context.Context, err error) {
	if utilnet.IsProbableEOF(err) || errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) {
		err = errNoAnswer
	}
	if ctx.Err() != nil {
		return
	}
	for _, r := range w.store.readers() {
		r.fail(err)
	}
}

func (w watcher[O]) request(options metav1.ListOptions) *rest.Request {
	options.LabelSelector = w.labels
	return w.group.Get().NamespaceIfScoped(w.namespace, w.namespace != "").Resource(w.resource).MaxRetries(1).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// list serves API servers that cannot stream. It always pages, so that whole
// objects never pile up.
func (w watcher[O]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &metainternalversion.List{}
	request := func() *rest.Request {
		return w.request(metav1.ListOptions{Limit: pageSize}).Timeout(RequestTimeout)
	}
	for next := request(); next != nil; {
		page, err := next.Do(ctx).Get()
		if err != nil {
			w.report(ctx, err)
			return nil, err
		}
		info, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(o runtime.Object) error {
			if o, ok := o.(O); ok {
				all.Items = append(all.Items, w.store.item(o, false))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		all.ResourceVersion, next = info.GetResourceVersion(), nil
		if info.GetContinue() != "" {
			next = request().Param("continue", info.GetContinue())
		}
	}
	return all, nil
}

func (w watcher[O]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	slow := time.AfterFunc(slowAnswer, func() { w.report(ctx, context.DeadlineExceeded) })
	source, err := w.request(options).Watch(ctx)
	slow.Stop()
	if err != nil {
		if streaming := options.SendInitialEvents != nil; !streaming || !isRefusedOption(err) {
			w.report(ctx, err)
		}
		return nil, err
	}
	r := &relay{events: make(chan watch.Event)}
	stopped := make(chan struct{})
	r.stop = sync.OnceFunc(func() { close(stopped); source.Stop() })
	go func() {
		defer close(r.events)
		w.forward(ctx, source, r.events, stopped)
	}()
	return r, nil
}

// isRefusedOption recognises a server that cannot stream a list. The reflector
// then lists in pages, so it is no failure.
func isRefusedOption(err error) bool { return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) }

// forward passes a watch's events on, and judges its health. That it opened
// proves nothing: where the connection is closed or times out before an answer,
// client-go returns an empty watch and no error.
func (w watcher[O]) forward(
	ctx context.Context, source watch.Interface, events chan<- watch.Event, stopped <-chan struct{},
) {
	unproved := time.After(provenAfter)
	for {
		select {
		case <-stopped:
			return
		case <-unproved:
			unproved = nil
			w.report(ctx, nil)
		case event, open := <-source.ResultChan():
			if unproved != nil {
				unproved = nil
				w.judgeFirst(ctx, event, open)
			}
			if !open {
				return
			}
			if o, ok := event.Object.(O); ok {
				event.Object = w.store.item(o, event.Type == watch.Bookmark)
			}
			select {
			case events <- event:
			case <-stopped:
				return
			}
		}
	}
}

func (w watcher[O]) judgeFirst(ctx context.Context, event watch.Event, open bool) {
	switch {
	case !open:
		w.report(ctx, errNoAnswer)
	case event.Type != watch.Error: // after an error the reflector lists, which tells
		w.report(ctx, nil)
	}
}

// relay is watch.Filter without its goroutine that outlives Stop.
type relay struct {
	events chan watch.Event
	stop   func()
}

func (r *relay) ResultChan() <-chan watch.Event { return r.events }
func (r *relay) Stop()                          { r.stop() }
