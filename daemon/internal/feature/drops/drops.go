// Package drops remembers what policy refused, for podwayctl. It reads the
// netfilter log group owned.DropLogGroup while a policy exists or a pod is
// isolated, and writes nothing.
package drops

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/nfnetlink"
	"github.com/podway/podway/daemon/internal/model/packet"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/owned"
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node     *feature.Node
	Policy   *wake.Value[policy.InForce]
	Isolated *wake.Value[feature.Isolated]
}

// Feature is the record of refused packets.
type Feature struct {
	Inputs
	record record
}

// New touches nothing.
func New(in Inputs) *Feature { return &Feature{Inputs: in} }

// Logged returns the drops that the log has shown after a time, the oldest first.
func (f *Feature) Logged(after time.Time) []status.Drop { return f.record.after(after) }

// Start adds the part that listens to the log, and answers podwayctl.
func (f *Feature) Start(context.Context) error {
	node := f.Node
	l := &listener{Feature: f}
	runner := node.Parts.Add(reconcile.Spec{Name: "policy drops", Failure: feature.DropsNotShown}, l)
	wake.OnChangeOf(f.Policy, func(now *policy.InForce) bool { return now != nil }, runner.Wake)
	wake.OnChangeOf(f.Isolated, func(now *feature.Isolated) bool { return now != nil }, runner.Hurry)
	feature.Answer(node, "GET "+status.DropsPath, func(r *http.Request) ([]status.Drop, error) {
		after, err := strconv.ParseInt(r.URL.Query().Get("after"), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("reading the parameter after: %w", err)
		}
		return l.drops(time.Unix(0, after)), nil
	})
	feature.Answer(node, "POST "+status.KnowsPath, func(r *http.Request) (bool, error) {
		var name status.Ref
		err := json.NewDecoder(r.Body).Decode(&name)
		rules := f.Policy.Get()
		return rules != nil && rules.View.Has(name.Namespace, name.Name), err
	})
	return nil
}

type listener struct {
	*Feature
	// stop is set while the log is read.
	stop context.CancelFunc
}

// drops returns those that had a packet after a time, the oldest first.
func (l *listener) drops(after time.Time) []status.Drop {
	drops := append(l.record.after(after), l.unlogged(after)...)
	slices.SortStableFunc(drops, func(a, b status.Drop) int { return a.Time.Compare(b.Time) })
	return drops
}

// Sync listens while a policy exists or a pod is isolated. What was recorded outlives the last policy.
func (l *listener) Sync(parent context.Context, _ bool) (reconcile.Result, error) {
	wanted := l.Policy.Get() != nil || l.Isolated.Get() != nil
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
	p, readable := packet.Parse(data)
	if !readable {
		return
	}
	flow := policy.Flow{Src: p.Src.Addr(), Dst: p.Dst.Addr(), Protocol: policy.Protocol(p.Protocol), Port: p.Dst.Port()}
	if drop, current := l.describe(prefix, flow); current {
		drop.Node = l.Node.NodeName
		l.record.add(drop, time.Now())
	}
}

// describe returns false if the rules that logged the packet have gone since.
func (l *listener) describe(prefix string, flow policy.Flow) (status.Drop, bool) {
	rules, isolated := l.Policy.Get(), l.Isolated.Get()
	if refusal, known := refusals[prefix]; known && rules != nil {
		return describe(rules, refusal, flow)
	}
	for _, d := range policy.Directions {
		if isolated != nil && prefix == feature.IsolatedPrefix(d) {
			return describeIsolated(isolated, rules, d, flow), true
		}
	}
	return status.Drop{}, false
}

var refusals = func() map[string]feature.Refusal {
	byPrefix := map[string]feature.Refusal{}
	for _, d := range policy.Directions {
		for _, dryRun := range []bool{false, true} {
			for _, relayed := range []bool{false, true} {
				refusal := feature.Refusal{Direction: d, DryRun: dryRun, Relayed: relayed}
				byPrefix[refusal.Prefix()] = refusal
			}
		}
	}
	return byPrefix
}()
