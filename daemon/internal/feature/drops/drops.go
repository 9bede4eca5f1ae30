// Package drops remembers what policy refused, for podwayctl. It reads the
// netfilter log group owned.DropLogGroup while a policy exists, and writes nothing.
package drops

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/nfnetlink"
	"github.com/podway/podway/daemon/internal/model/packet"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/owned"
)

// Feature is the record of refused packets.
type Feature struct{}

// Flags defines none: the record is kept whenever there are policies.
func (Feature) Flags(*pflag.FlagSet) {}

// Remove has nothing to take away.
func (Feature) Remove(feature.Folders) ([]string, error) { return nil, nil }

// Start adds the part that listens to the log, and answers podwayctl.
func (Feature) Start(_ context.Context, node *feature.Node) error {
	l := &listener{node: node}
	runner := node.Parts.Add(reconcile.Spec{Name: "policy drops", Failure: feature.DropsNotShown}, l)
	wake.OnChangeOf(&node.Policy, func(now *policy.InForce) bool { return now != nil }, runner.Wake)
	feature.Answer(node, "GET "+status.DropsPath, func(r *http.Request) ([]status.Drop, error) {
		after, err := strconv.ParseInt(r.URL.Query().Get("after"), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("reading the parameter after: %w", err)
		}
		return l.record.after(time.Unix(0, after)), nil
	})
	return nil
}

type listener struct {
	node   *feature.Node
	record record
	// stop is set while the log is read.
	stop context.CancelFunc
}

// Sync listens while a policy exists. What was recorded outlives the last policy.
func (l *listener) Sync(parent context.Context, _ bool) (reconcile.Result, error) {
	wanted := l.node.Policy.Get() != nil
	if !wanted && l.stop != nil {
		l.stop()
		l.stop = nil
	}
	if !wanted || l.stop != nil {
		return reconcile.Result{}, nil
	}
	ctx, stop := context.WithCancel(parent)
	if err := nfnetlink.ReadLog(ctx, owned.DropLogGroup, l.logged); err != nil {
		stop()
		return reconcile.Result{}, fmt.Errorf("podwayctl drops shows nothing new: %w", err)
	}
	l.stop = stop
	return reconcile.Result{}, nil
}

func (l *listener) logged(prefix string, data []byte) {
	rules := l.node.Policy.Get()
	refusal, known := refusals[prefix]
	p, readable := packet.Parse(data)
	if rules == nil || !known || !readable {
		return
	}
	flow := policy.Flow{Src: p.Src.Addr(), Dst: p.Dst.Addr(), Protocol: policy.Protocol(p.Protocol), Port: p.Dst.Port()}
	drop, current := describe(rules, refusal, flow)
	if current {
		drop.Node = l.node.NodeName
		l.record.add(drop, time.Now())
	}
}

var refusals = func() map[string]feature.Refusal {
	byPrefix := map[string]feature.Refusal{}
	for _, d := range policy.Directions {
		for _, refusal := range []feature.Refusal{{Direction: d}, {Direction: d, DryRun: true}} {
			byPrefix[refusal.Prefix()] = refusal
		}
	}
	return byPrefix
}()
