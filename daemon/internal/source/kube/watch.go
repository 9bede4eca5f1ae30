package kube

import (
	"context"
	"errors"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/go-logr/logr"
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

// Watch follows all objects of one resource. Each is cut down to a V as it
// arrives, and nothing is kept. The On functions are called one at a time.
type Watch[O Object, V any] struct {
	// Group is one of the Client's.
	Group    *rest.RESTClient
	Resource string
	// Namespace is empty for all.
	Namespace string
	// Labels and Fields are selectors, and may be empty.
	Labels, Fields string
	Convert        func(O) V

	// OnReplace gives the complete set: first, and again after a broken watch.
	OnReplace func([]V)
	// OnUpdate is also called when the cut-down object is unchanged.
	OnUpdate, OnDelete func(V)
	// OnError, which may be nil and must be safe for concurrent use, gets each
	// failure to list or watch, and nil once a watch works again.
	OnError func(error)
}

// Run follows the resource until ctx ends, retrying for ever.
func (w Watch[O, V]) Run(ctx context.Context) {
	quiet := logr.Discard()
	source := &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch}
	cache.NewReflectorWithOptions(source, &item[V]{}, store[O, V]{w}, cache.ReflectorOptions{
		Name: w.Resource, Logger: &quiet,
		Backoff: &wait.Backoff{
			Duration: 200 * time.Millisecond, Factor: 1.5, Jitter: 1, Steps: 20, Cap: 3 * time.Second,
		},
	}).RunWithContext(logr.NewContext(ctx, quiet))
}

// item is what the reflector sees of an object.
type item[V any] struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	value V
}

func (i *item[V]) DeepCopyObject() runtime.Object { return new(*i) }

func (w Watch[O, V]) item(o O, bookmark bool) *item[V] {
	i := &item[V]{
		ObjectMeta: metav1.ObjectMeta{
			Name: o.GetName(), Namespace: o.GetNamespace(), ResourceVersion: o.GetResourceVersion(),
		},
	}
	if bookmark {
		i.Annotations = o.GetAnnotations() // marks the end of a streamed list
	} else {
		i.value = w.Convert(o)
	}
	return i
}

func (w Watch[O, V]) report(ctx context.Context, err error) {
	if utilnet.IsProbableEOF(err) || errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) {
		err = errNoAnswer
	}
	if w.OnError != nil && ctx.Err() == nil {
		w.OnError(err)
	}
}

func (w Watch[O, V]) request(options metav1.ListOptions) *rest.Request {
	options.LabelSelector, options.FieldSelector = w.Labels, w.Fields
	return w.Group.Get().NamespaceIfScoped(w.Namespace, w.Namespace != "").Resource(w.Resource).MaxRetries(1).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// list serves API servers that cannot stream. It always pages, so that whole
// objects never pile up.
func (w Watch[O, V]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &metainternalversion.List{}
	request := func() *rest.Request {
		return w.request(metav1.ListOptions{Limit: pageSize}).Timeout(requestTimeout)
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
				all.Items = append(all.Items, w.item(o, false))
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

func (w Watch[O, V]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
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

// forward passes a watch's events on, and judges its health. That it opened
// proves nothing: where the connection is closed or times out before an answer,
// client-go returns an empty watch and no error.
func (w Watch[O, V]) forward(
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
				event.Object = w.item(o, event.Type == watch.Bookmark)
			}
			select {
			case events <- event:
			case <-stopped:
				return
			}
		}
	}
}

func (w Watch[O, V]) judgeFirst(ctx context.Context, event watch.Event, open bool) {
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
