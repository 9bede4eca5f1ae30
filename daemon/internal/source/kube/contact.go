package kube

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/podway/podway/daemon/internal/reconcile"
)

// InContact asks whether the API server is ready. The request shares the watches' connection, so it finds a dead
// connection long before a quiet watch does.
func (c *Client) InContact(ctx context.Context, timeout time.Duration) bool {
	err := c.Core.Get().AbsPath("/readyz").MaxRetries(0).Timeout(timeout).Do(ctx).Error()
	return err == nil || apierrors.IsForbidden(err)
}

// Contact is lost when two requests in a row fail. The times add up to election.StaleAfter.
const (
	contactEvery   = 4 * time.Second
	contactRetry   = 2 * time.Second
	contactTimeout = 3 * time.Second
)

// Contact is the part that finds out whether the node still follows the API server. A watch that has died is silent
// for most of a minute, just as a watch with no news is.
type Contact struct {
	Client   *Client
	Changed  func()
	failures int
	lost     atomic.Bool
}

// Lost is safe for concurrent use.
func (p *Contact) Lost() bool { return p.lost.Load() }

// Sync asks once.
func (p *Contact) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	result := reconcile.Result{Again: contactRetry}
	p.failures++
	if p.Client.InContact(ctx, contactTimeout) {
		p.failures, result.Again = 0, contactEvery
	}
	lost := p.failures >= 2
	if wasLost := p.lost.Swap(lost); wasLost != lost {
		p.Changed()
	}
	return result, nil
}
