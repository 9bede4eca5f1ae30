// Package election makes one of several processes the leader, through a Lease. It
// follows client-go's rules. That library is not used, since it would link every
// API group into the daemon and so cost each node their memory.
package election

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/podway/podway/daemon/internal/source/kube"
)

const (
	// leaseLife is how long a Lease must be seen unchanged before it is taken over.
	leaseLife = 15 * time.Second
	// renewWithin is how long a leader goes on without a renewal. The rest of leaseLife lets its last writes end.
	renewWithin = 10 * time.Second
	tryEvery    = time.Second
)

var errHeld = errors.New("another process holds it")

// Candidate is one process that wants to lead.
type Candidate struct {
	API             *kube.Client
	Namespace, Name string

	identity string
	lease    coordinationv1.Lease
	// seenSince is when this process first saw the Lease as it is. No other machine's clock counts.
	seenSince time.Time
}

// Run calls lead each time that this process wins, with a context that ends before another can. It returns with ctx.
func (c *Candidate) Run(ctx context.Context, lead func(context.Context)) {
	host, _ := os.Hostname()
	c.identity = host + "_" + rand.Text()
	var lastReason string
	for ctx.Err() == nil {
		began := time.Now()
		err := c.claim(ctx)
		if err == nil {
			lastReason = ""
			c.hold(ctx, began, lead)
			continue
		}
		if reason := err.Error(); reason != lastReason && ctx.Err() == nil {
			slog.Info("waiting to lead", "lease", c.Namespace+"/"+c.Name, "reason", reason)
			lastReason = reason
		}
		pause(ctx)
	}
}

func (c *Candidate) hold(ctx context.Context, renewed time.Time, lead func(context.Context)) {
	slog.Info("leading", "identity", c.identity)
	term, end := context.WithCancel(ctx)
	deadline := time.AfterFunc(renewWithin-time.Since(renewed), end)
	defer deadline.Stop()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		lead(term)
	}()
	for pause(term); term.Err() == nil; pause(term) {
		began := time.Now()
		if err := c.claim(term); err == nil {
			deadline.Reset(renewWithin - time.Since(began))
		} else if errors.Is(err, errHeld) {
			break
		}
	}
	end()
	<-ended
	slog.Info("no longer leading")
	if ctx.Err() != nil {
		c.release()
	}
}

// claim takes or renews the Lease. The API server refuses the write if another has written since the read.
func (c *Candidate) claim(ctx context.Context) error {
	err := c.call(ctx, c.request("GET").Name(c.Name))
	write := c.request("PUT").Name(c.Name)
	switch holder := c.holder(); {
	case apierrors.IsNotFound(err):
		c.lease, write = coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: c.Name}}, c.request("POST")
	case err != nil:
		return err
	case holder != "" && holder != c.identity && time.Since(c.seenSince) < leaseLife:
		return errHeld
	}
	return c.write(ctx, write, c.identity)
}

// release lets the next candidate lead at once.
func (c *Candidate) release() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := c.call(ctx, c.request("GET").Name(c.Name)); err == nil && c.holder() == c.identity {
		_ = c.write(ctx, c.request("PUT").Name(c.Name), "") // else it expires
	}
}

func (c *Candidate) holder() string {
	if c.lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *c.lease.Spec.HolderIdentity
}

func (c *Candidate) write(ctx context.Context, request *rest.Request, holder string) error {
	lease := c.lease
	lease.Spec = coordinationv1.LeaseSpec{
		HolderIdentity: &holder, LeaseDurationSeconds: new(int32(leaseLife.Seconds())),
		RenewTime: new(metav1.NowMicro()),
	}
	body, err := json.Marshal(lease)
	if err != nil {
		return err
	}
	return c.call(ctx, request.Body(body))
}

func (c *Candidate) request(verb string) *rest.Request {
	return c.API.Core.Verb(verb).AbsPath("/apis/coordination.k8s.io/v1").Namespace(c.Namespace).Resource("leases").
		SetHeader("Accept", "application/json").SetHeader("Content-Type", "application/json").Timeout(renewWithin / 2)
}

// call keeps the Lease that comes back.
func (c *Candidate) call(ctx context.Context, request *rest.Request) error {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw()
	var lease coordinationv1.Lease
	if err := json.Unmarshal(body, &lease); err != nil {
		return err
	}
	if lease.ResourceVersion != c.lease.ResourceVersion {
		c.seenSince = time.Now()
	}
	c.lease = lease
	return nil
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(tryEvery):
	}
}
