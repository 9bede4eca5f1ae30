package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"log/slog"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
)

const (
	// The API server forgets an Event after an hour, so one that still holds is renewed.
	renewEvents = 30 * time.Minute
	// At most eventsPerPass are written, and then the part pauses for eventPause.
	eventsPerPass = 10
	eventPause    = 250 * time.Millisecond
	// eventsPerObject keeps one object's Events readable, such as those of a node that has a problem with every peer.
	eventsPerObject = 30
	// An Event that could not be written is tried again after a pause, which doubles between these two.
	firstEventRetry   = 200 * time.Millisecond
	longestEventRetry = 30 * time.Second
)

// Subject is the object that an Event is about.
type Subject struct {
	APIVersion, Kind string
	// Namespace is empty for an object of the whole cluster.
	Namespace, Name, UID string
}

// NodeSubject refers to a Node as kubelet does, with its name as UID, which "kubectl describe" looks for.
func NodeSubject(name string) Subject {
	return Subject{APIVersion: "v1", Kind: "Node", Name: name, UID: name}
}

// ServiceSubject refers to a Service.
func ServiceSubject(namespace, name, uid string) Subject {
	return Subject{APIVersion: "v1", Kind: "Service", Namespace: namespace, Name: name, UID: uid}
}

// Warning is a problem, and the object that it concerns.
type Warning struct {
	Subject Subject
	Problem problem.Problem
}

// Events is the part that keeps a Warning Event for each current problem. Namespaces take turns, so neither a
// namespace with many problems nor one that accepts no Event holds up the others.
type Events struct {
	Client *kube.Client
	// Host is the node that reports, if any.
	Host    string
	Current func() []Warning

	timers map[Warning]eventTimer
	// lastTurn is when an Event was last tried in each namespace.
	lastTurn map[string]time.Time
}

// eventTimer says when an Event is written next. The zero value means at once.
type eventTimer struct {
	due     time.Time
	backOff time.Duration
}

// Sync records what is new, and renews what is old. A failure is no problem, as it could not be reported this way.
func (e *Events) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	queues := e.dueByNamespace()
	for range eventsPerPass {
		if len(queues) == 0 {
			return reconcile.Result{Again: e.untilNextRetry()}, nil
		}
		err := e.try(ctx, e.takeNext(queues))
		var answer apierrors.APIStatus
		if err != nil && !errors.As(err, &answer) {
			return reconcile.Result{Retry: true}, nil // the API server is out of reach, so the others would fail too
		}
	}
	return reconcile.Result{Again: eventPause}, nil
}

// dueByNamespace returns the warnings to write now, and forgets those that have ended.
func (e *Events) dueByNamespace() map[string][]Warning {
	now, queues, counts := time.Now(), map[string][]Warning{}, map[Subject]int{}
	timers, lastTurn := map[Warning]eventTimer{}, map[string]time.Time{}
	for _, w := range e.Current() {
		_, repeated := timers[w]
		if repeated || w.Problem.Kind == kube.APIUnavailable || counts[w.Subject] == eventsPerObject {
			continue
		}
		counts[w.Subject]++
		namespace := w.Subject.Namespace
		timers[w], lastTurn[namespace] = e.timers[w], e.lastTurn[namespace]
		if !timers[w].due.After(now) {
			queues[namespace] = append(queues[namespace], w)
		}
	}
	e.timers, e.lastTurn = timers, lastTurn
	for _, queue := range queues {
		slices.SortStableFunc(queue, func(a, b Warning) int { return timers[a].due.Compare(timers[b].due) })
	}
	return queues
}

// takeNext removes the first warning of the namespace that has waited longest for its turn.
func (e *Events) takeNext(queues map[string][]Warning) Warning {
	namespace := slices.MinFunc(slices.Collect(maps.Keys(queues)), func(a, b string) int {
		return cmp.Or(e.lastTurn[a].Compare(e.lastTurn[b]), cmp.Compare(a, b))
	})
	e.lastTurn[namespace] = time.Now()
	next := queues[namespace][0]
	queues[namespace] = queues[namespace][1:]
	if len(queues[namespace]) == 0 {
		delete(queues, namespace)
	}
	return next
}

// try writes one Event, and sets the time of its renewal or of the next try.
func (e *Events) try(ctx context.Context, w Warning) error {
	if err := e.record(ctx, w); err != nil {
		slog.Debug("recording an Event", "error", err)
		backOff := min(max(2*e.timers[w].backOff, firstEventRetry), longestEventRetry)
		e.timers[w] = eventTimer{due: time.Now().Add(backOff), backOff: backOff}
		return err
	}
	e.timers[w] = eventTimer{due: time.Now().Add(renewEvents)}
	return nil
}

// untilNextRetry returns 0 if no Event has failed. The runner's full pass each minute serves for renewals.
func (e *Events) untilNextRetry() (soonest time.Duration) {
	for _, timer := range e.timers {
		wait := max(time.Until(timer.due), eventPause)
		if timer.backOff > 0 && (soonest == 0 || wait < soonest) {
			soonest = wait
		}
	}
	return soonest
}

// record names the Event after its content, so that a restart adds no copy.
func (e *Events) record(ctx context.Context, w Warning) error {
	subject := w.Subject
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, subject, w.Problem)
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("podway.%016x", hash.Sum64())},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: subject.APIVersion, Kind: subject.Kind, Namespace: subject.Namespace, Name: subject.Name,
			UID: types.UID(subject.UID),
		},
		Type: corev1.EventTypeWarning, Reason: string(w.Problem.Kind), Message: w.Problem.Message,
		Source:         corev1.EventSource{Component: "podway", Host: e.Host},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	namespace := cmp.Or(subject.Namespace, metav1.NamespaceDefault)
	create := e.Client.Core.Post().Namespace(namespace).Resource("events").Body(event)
	err := create.Timeout(kube.RequestTimeout).Do(ctx).Error()
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	patch := fmt.Appendf(nil, `{"lastTimestamp":%q}`, now.UTC().Format(time.RFC3339))
	renew := e.Client.Core.Patch(types.MergePatchType).Namespace(namespace).Resource("events").Name(event.Name)
	return renew.Body(patch).Timeout(kube.RequestTimeout).Do(ctx).Error()
}
