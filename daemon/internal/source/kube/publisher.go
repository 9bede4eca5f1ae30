package kube

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/owned"
)

// AnnouncementFailed is the problem of a daemon that cannot write to its Node.
const AnnouncementFailed problem.Kind = "AnnouncementFailed"

// published is what a Node says, or should say, on Podway's behalf.
type published struct {
	announcement string
	// unavailable is the status of the NetworkUnavailable condition; empty for no opinion.
	unavailable corev1.ConditionStatus
	// refusal is the condition's message while it is true.
	refusal string
}

func publishedOn(o *corev1.Node) *published {
	p := &published{announcement: o.Annotations[owned.NodeAnnotation]}
	for _, c := range o.Status.Conditions {
		if c.Type == corev1.NodeNetworkUnavailable {
			if p.unavailable = c.Status; c.Status == corev1.ConditionTrue {
				p.refusal = c.Message
			}
		}
	}
	return p
}

// Publisher keeps the daemon's own Node up to date in the background, so that
// the loop never waits for the API server. It writes only what differs.
type Publisher struct {
	client   *Client
	node     string
	problems *problem.List
	wake     wake.Signal
	writing  sync.Mutex

	mu   sync.Mutex
	want published
	have *published // nil while the Node does not exist
}

// NewPublisher returns the publisher of a node.
func NewPublisher(client *Client, node string, problems *problem.List) *Publisher {
	return &Publisher{client: client, node: node, problems: problems, wake: wake.New()}
}

func (p *Publisher) change(f func()) {
	p.mu.Lock()
	f()
	p.mu.Unlock()
	p.wake.Raise()
}

func (p *Publisher) observe(have *published) { p.change(func() { p.have = have }) }

// Announce sets the announcement.
func (p *Publisher) Announce(a cluster.Announcement) {
	p.change(func() { p.want.announcement = a.String() })
}

// SetRefusal sets NetworkUnavailable with a message, or clears it if that is empty.
func (p *Publisher) SetRefusal(message string) {
	p.change(func() {
		if p.want.unavailable, p.want.refusal = corev1.ConditionFalse, message; message != "" {
			p.want.unavailable = corev1.ConditionTrue
		}
	})
}

// Run publishes until ctx ends.
func (p *Publisher) Run(ctx context.Context) {
	const source = "publishing"
	var pause time.Duration
	var lastTry time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		}
		wrote, err := p.Flush(ctx)
		if err == nil {
			p.problems.Set(source)
		} else if ctx.Err() == nil {
			p.problems.Set(source, problem.New(AnnouncementFailed,
				"writing to Node %s: %v; peers cannot see this node's state until that works", p.node, rootCause(err)))
			p.change(func() {})
		}
		// Pausing after each write also keeps a quarrel with a controller slow.
		if wrote || err != nil {
			if time.Since(lastTry) > 10*time.Second {
				pause = 0
			}
			sleep(ctx, pause)
			pause, lastTry = min(2*pause+10*time.Millisecond, 3*time.Second), time.Now()
		}
	}
}

// Flush writes what is pending, now.
func (p *Publisher) Flush(ctx context.Context) (wrote bool, err error) {
	p.writing.Lock()
	defer p.writing.Unlock()
	p.mu.Lock()
	want, have := p.want, p.have
	p.mu.Unlock()
	if have == nil {
		return false, nil
	}
	patch, needed := patchFor(want, *have)
	if !needed {
		return false, nil
	}
	var node corev1.Node
	err = p.client.Core.Patch(types.StrategicMergePatchType).Resource("nodes").Name(p.node).SubResource("status").
		Body(patch).Timeout(requestTimeout).Do(ctx).Into(&node)
	if err != nil {
		return false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.have == have { // else the watch has told of something later
		p.have = publishedOn(&node)
	}
	return true, nil
}

func patchFor(want, have published) (body []byte, needed bool) {
	var patch struct {
		Metadata struct {
			Annotations map[string]string `json:"annotations,omitempty"`
		} `json:"metadata,omitzero"`
		Status struct {
			Conditions []corev1.NodeCondition `json:"conditions,omitempty"`
		} `json:"status,omitzero"`
	}
	if want.announcement != "" && want.announcement != have.announcement {
		patch.Metadata.Annotations, needed = map[string]string{owned.NodeAnnotation: want.announcement}, true
	}
	if want.unavailable != "" && (want.unavailable != have.unavailable || want.refusal != have.refusal) {
		condition := corev1.NodeCondition{
			Type: corev1.NodeNetworkUnavailable, Status: want.unavailable, LastHeartbeatTime: metav1.Now(),
			LastTransitionTime: metav1.Now(),
			Reason:             "PodwayIsUp", Message: "Podway routes this node's pods",
		}
		if want.refusal != "" {
			condition.Reason, condition.Message = "PodRangeRefused", want.refusal
		}
		patch.Status.Conditions, needed = []corev1.NodeCondition{condition}, true
	}
	body, _ = json.Marshal(patch)
	return body, needed
}
