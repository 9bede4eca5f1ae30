package kube

import (
	"cmp"
	"context"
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
)

const (
	// The API server forgets an Event after an hour, so one that still holds is renewed.
	renewEvents = 30 * time.Minute
	eventPace   = 50 * time.Millisecond
	maxEvents   = 30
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

// Warning is a problem, and the object that it concerns.
type Warning struct {
	Subject Subject
	Problem problem.Problem
}

// Events is the part that keeps a Warning Event for each current problem.
type Events struct {
	Client *Client
	// Host is the node that reports, if any.
	Host    string
	Current func() []Warning

	recorded map[Warning]time.Time
}

// Sync records what is new, and renews what is old. A failure is no problem, as it could not be reported this way.
func (e *Events) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	warnings := slices.DeleteFunc(e.Current(), func(w Warning) bool { return w.Problem.Kind == APIUnavailable })
	warnings = warnings[:min(len(warnings), maxEvents)]
	if e.recorded == nil {
		e.recorded = map[Warning]time.Time{}
	}
	maps.DeleteFunc(e.recorded, func(w Warning, at time.Time) bool {
		return !slices.Contains(warnings, w) || time.Since(at) > renewEvents
	})
	for _, w := range warnings {
		if _, done := e.recorded[w]; done {
			continue
		}
		if err := e.record(ctx, w); err != nil {
			slog.Debug("recording an Event", "error", err)
			return reconcile.Result{Retry: true}, nil
		}
		e.recorded[w] = time.Now()
		return reconcile.Result{Again: eventPace}, nil
	}
	return reconcile.Result{}, nil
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
	err := create.Timeout(requestTimeout).Do(ctx).Error()
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	patch := fmt.Appendf(nil, `{"lastTimestamp":%q}`, now.UTC().Format(time.RFC3339))
	renew := e.Client.Core.Patch(types.MergePatchType).Namespace(namespace).Resource("events").Name(event.Name)
	return renew.Body(patch).Timeout(requestTimeout).Do(ctx).Error()
}
