package kube

import (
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

	"github.com/podway/podway/daemon/internal/report/problem"
)

const (
	// The API server forgets an Event after an hour, so one that still holds is renewed.
	renewEvents = 30 * time.Minute
	retryEvents = 3 * time.Second
	eventPace   = 50 * time.Millisecond
	maxEvents   = 30
)

// RecordEvents keeps a Warning Event on the node for each problem that current
// returns, until ctx ends. A value on changed makes it look again.
func (c *Client) RecordEvents(
	ctx context.Context, node string, changed <-chan struct{}, current func() []problem.Problem,
) {
	recorded := map[problem.Problem]time.Time{}
	for {
		problems := slices.DeleteFunc(current(), func(p problem.Problem) bool { return p.Kind == APIUnavailable })
		problems = problems[:min(len(problems), maxEvents)]
		maps.DeleteFunc(recorded, func(p problem.Problem, at time.Time) bool {
			return !slices.Contains(problems, p) || time.Since(at) > renewEvents
		})
		next := renewEvents / 3
		for _, p := range problems {
			if _, done := recorded[p]; done {
				continue
			}
			if err := c.record(ctx, node, p); err != nil {
				slog.Debug("recording an Event", "error", err)
				next = retryEvents
				break
			}
			recorded[p] = time.Now()
			sleep(ctx, eventPace)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(next):
		}
	}
}

// record names the Event after its content, so that a restart adds no copy.
func (c *Client) record(ctx context.Context, node string, p problem.Problem) error {
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, node, p)
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("podway.%016x", hash.Sum64())},
		// The name as UID is how kubelet refers to its Node, and what "kubectl describe" looks for.
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node, UID: types.UID(node)},
		Type:           corev1.EventTypeWarning, Reason: string(p.Kind), Message: p.Message,
		Source:         corev1.EventSource{Component: "podway", Host: node},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	err := c.Core.Post().Namespace(metav1.NamespaceDefault).Resource("events").Body(event).Timeout(requestTimeout).
		Do(ctx).Error()
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	return c.Core.Patch(types.MergePatchType).Namespace(metav1.NamespaceDefault).Resource("events").Name(event.Name).
		Body(fmt.Appendf(nil, `{"lastTimestamp":%q}`, now.UTC().Format(time.RFC3339))).Timeout(requestTimeout).Do(ctx).
		Error()
}
