// Package publish writes to the API server what a daemon has to say: its Node's announcement and
// condition, and an Event for each problem.
package publish

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/election"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/owned"
)

// AnnouncementFailed is the problem of a daemon that cannot write to its Node.
const AnnouncementFailed problem.Kind = "AnnouncementFailed"

// The reasons of the NetworkUnavailable condition, which mark it as Podway's.
const (
	reasonUp      = "PodwayIsUp"
	reasonRefused = "PodRangeRefused"
)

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

// Publisher is the part that keeps the daemon's own Node up to date, so that no
// other part waits for the API server. It writes only what differs.
type Publisher struct {
	// Announced opens once the Node holds this daemon's announcement.
	Announced *wake.Latch

	client  *kube.Client
	node    string
	runner  *reconcile.Runner
	writing sync.Mutex
	// cutOff says that the watch on Nodes is failing.
	cutOff atomic.Bool

	mu           sync.Mutex
	announcement *cluster.Announcement
	publicKey    string
	foreign      *cluster.ForeignSettings
	demand       cluster.Demand
	subnets      []netip.Prefix
	egress       *cluster.EgressOffer
	want         published
	have         *published // nil while the Node does not exist
	// written is what the last pass wanted.
	written published
}

// NewPublisher adds the publisher of a node to a group.
func NewPublisher(client *kube.Client, node string, parts *reconcile.Group) *Publisher {
	p := &Publisher{Announced: wake.NewLatch(), client: client, node: node}
	p.runner = parts.Add(reconcile.Spec{Name: "announcement", Failure: AnnouncementFailed}, p)
	return p
}

// Follow keeps the publisher told of what its Node says, until ctx ends.
func (p *Publisher) Follow(ctx context.Context) {
	reader := kube.OneNode(p.node, publishedOn, p.observe)
	reader.OnError = func(err error) { p.cutOff.Store(err != nil) }
	reader.Follow(ctx, p.client.Nodes)
}

func (p *Publisher) observe(have *published) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.have = have
	p.runner.Disturbed()
}

func (p *Publisher) change(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.want
	edit()
	if p.announcement != nil {
		p.announcement.PublicKey, p.announcement.Foreign = p.publicKey, p.foreign
		p.announcement.Demand, p.announcement.BalancerSubnets = p.demand, p.subnets
		p.announcement.Egress, p.announcement.BalancerElection = p.egress, 0
		if len(p.subnets) > 0 {
			p.announcement.BalancerElection = election.Version
		}
		p.want.announcement = p.announcement.String()
	}
	if p.want != before {
		p.runner.Wake()
	}
}

// Announce sets the announcement, but for its key and its demand.
func (p *Publisher) Announce(a cluster.Announcement) { p.change(func() { p.announcement = &a }) }

// SetPublicKey sets the announcement's key.
func (p *Publisher) SetPublicKey(key string) { p.change(func() { p.publicKey = key }) }

// SetDemand sets what the announcement asks of the controller.
func (p *Publisher) SetDemand(d cluster.Demand) { p.change(func() { p.demand = d }) }

// SetBalancerSubnets sets where the announcement says that the node answers for LoadBalancer addresses.
func (p *Publisher) SetBalancerSubnets(subnets []netip.Prefix) {
	p.change(func() { p.subnets = subnets })
}

// SetEgressOffer sets which egress addresses the announcement says that the node can hold.
func (p *Publisher) SetEgressOffer(offer *cluster.EgressOffer) { p.change(func() { p.egress = offer }) }

// SetRefusal sets NetworkUnavailable with a message, or clears it if that is empty.
func (p *Publisher) SetRefusal(message string) {
	unavailable := corev1.ConditionFalse
	if message != "" {
		unavailable = corev1.ConditionTrue
	}
	p.change(func() { p.want.unavailable, p.want.refusal = unavailable, message })
}

// Connected reports whether the API server answers, as far as the watch on Nodes shows.
func (p *Publisher) Connected() bool { return !p.cutOff.Load() }

// Sync writes what is pending.
func (p *Publisher) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	p.mu.Lock()
	result := reconcile.Result{Planned: p.want != p.written, Waiting: p.have == nil}
	announcing := p.want.announcement != ""
	p.written = p.want
	p.mu.Unlock()
	wrote, err := p.Flush(ctx)
	if err != nil {
		return result, fmt.Errorf("peers cannot see this node's state: writing to Node %s: %w", p.node,
			kube.RootCause(err))
	}
	if wrote {
		result.Wrote = []string{"Node " + p.node}
	}
	if announcing && !result.Waiting {
		p.Announced.Open()
	}
	return result, nil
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
		Body(patch).Timeout(kube.RequestTimeout).Do(ctx).Into(&node)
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
			Reason:             reasonUp, Message: "Podway routes this node's pods",
		}
		if want.refusal != "" {
			condition.Reason, condition.Message = reasonRefused, want.refusal
		}
		patch.Status.Conditions, needed = []corev1.NodeCondition{condition}, true
	}
	body, _ = json.Marshal(patch)
	return body, needed
}

// SetForeign sets what the announcement says of the network that is being taken over.
func (p *Publisher) SetForeign(s *cluster.ForeignSettings) { p.change(func() { p.foreign = s }) }
