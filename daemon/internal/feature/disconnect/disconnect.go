// Package disconnect ends the open connections that the policies would refuse
// now, when "podwayctl disconnect" asks. It marks their conntrack entries, and
// keeps the nftables table owned.DisconnectTable while one of those remains.
//
// Deleting an entry would not end its connection: the server's next packet would
// open a flow in the other direction, which the policies may well allow.
package disconnect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// NotEnded is the problem when connections that were ended may carry packets again.
const NotEnded problem.Kind = "ConnectionsNotEnded"

const (
	// datagramHold is how long a flow that is not TCP stays closed. Its next packet is then judged as a new flow.
	datagramHold = 30 * time.Second
	// surveyInterval is how often the conntrack table is read, to learn whether the rules are still needed.
	surveyInterval = 10 * time.Minute
)

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node        *feature.Node
	Policy      *wake.Value[policy.InForce]
	AwaitPolicy func(context.Context) error
}

// Feature is the ending of connections.
type Feature struct{ Inputs }

// New touches nothing.
func New(in Inputs) *Feature { return &Feature{in} }

// Start answers podwayctl, and adds the part that keeps the table.
func (f *Feature) Start(context.Context) error {
	node := f.Node
	d := &disconnector{Feature: f, table: nft.NewWriter(owned.DisconnectTable)}
	runner := node.Parts.Add(reconcile.Spec{Name: "ended connections", Failure: NotEnded}, d)
	afterLapse := func(now *policy.InForce) bool { return now != nil && now.AfterLapse }
	wake.OnChangeOf(f.Policy, afterLapse, runner.Wake)
	node.Kernel.OnTable(owned.DisconnectTable, runner.Damaged)
	feature.Answer(node, "POST "+status.DisconnectPath, func(r *http.Request) ([]status.Connections, error) {
		var request status.Disconnect
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			return nil, fmt.Errorf("reading the request: %w", err)
		}
		return d.disconnect(r.Context(), request)
	})
	return nil
}

// Remove takes away the table.
func Remove(feature.Folders) ([]string, error) {
	return feature.RemoveTable(owned.DisconnectTable)
}

// disconnector is safe for concurrent use.
type disconnector struct {
	*Feature

	// lapseMended is for Sync alone.
	lapseMended bool

	mu    sync.Mutex
	table *nft.Writer
	// started says that the last daemon's table was looked for.
	started bool
	// needed is when the table was last known to be needed. It is zero while there is none.
	needed time.Time
}

func rules() nft.Table {
	ended := nft.ConnMark.Is(nft.Number(owned.ConnMarkEnded))
	refuse := []nft.Rule{
		nft.Join(ended, nft.Reset(), nft.Comment("podwayctl disconnect has ended this connection")),
		nft.Join(ended, nft.Drop(), nft.Comment("podwayctl disconnect has ended this flow")),
	}
	return nft.Table{Chains: []nft.Chain{
		{Name: "input", Hook: nft.FilterHook(nft.Input, owned.PriorityDisconnect), Rules: refuse},
		{Name: "forward", Hook: nft.FilterHook(nft.Forward, owned.PriorityDisconnect), Rules: refuse},
	}}
}

// Sync ends what got in while a flush had lifted the policies, with no daemon to restore them. It then keeps the table.
func (d *disconnector) Sync(ctx context.Context, _ bool) (reconcile.Result, error) {
	inForce := d.Policy.Get()
	if inForce != nil && inForce.AfterLapse && d.AwaitPolicy != nil && !d.lapseMended {
		if _, err := d.disconnect(ctx, status.Disconnect{}); err != nil {
			return reconcile.Result{}, fmt.Errorf("ending the connections that no policy has judged: %w", err)
		}
		d.lapseMended = true
	}
	return d.keepTable()
}

// keepTable repairs the table while it is needed, and then removes it.
func (d *disconnector) keepTable() (result reconcile.Result, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.started {
		exists, err := d.table.Exists()
		if err != nil {
			return result, err
		}
		if exists {
			d.needed = time.Now()
		}
		d.started = true
	}
	if d.needed.IsZero() {
		return result, nil
	}
	if time.Since(d.needed) > surveyInterval {
		remain, err := anyEnded()
		if err != nil {
			return result, err
		}
		if !remain {
			return result, d.removeTable()
		}
		d.needed = time.Now()
	}
	d.table.Forget()
	wrote, err := d.table.Apply(rules())
	result.Note(wrote, "nftables table "+owned.DisconnectTable)
	return result, err
}

func (d *disconnector) removeTable() error {
	_, err := d.table.Delete()
	if err == nil {
		d.needed = time.Time{}
	}
	return err
}

func anyEnded() (bool, error) {
	table, err := conntrack.Open()
	if err != nil {
		return false, err
	}
	defer table.Close()
	ended, err := table.ListOpen(func(flow conntrack.Flow) bool { return flow.Mark == owned.ConnMarkEnded })
	return len(ended) > 0, err
}

func (d *disconnector) disconnect(ctx context.Context, request status.Disconnect) ([]status.Connections, error) {
	// A policy that was applied a moment ago has to count.
	if d.AwaitPolicy == nil {
		return nil, errors.New("podwayd runs with --network-policy=false or dry-run, so no policy refuses anything")
	}
	if err := d.AwaitPolicy(ctx); err != nil {
		return nil, fmt.Errorf("podwayd does not know the present policies: %w", err)
	}
	inForce := d.Policy.Get()
	if inForce == nil {
		return []status.Connections{}, nil
	}
	judge, err := newJudge(d.Node.NodeName, inForce, request)
	if err != nil {
		return nil, err
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	table, err := conntrack.Open()
	if err != nil {
		return nil, err
	}
	defer table.Close()
	refused, err := table.ListOpen(judge.refuses)
	if err != nil || request.DryRun || len(refused) == 0 {
		return judge.connections(), err
	}

	d.table.Forget()
	if _, err := d.table.Apply(rules()); err != nil {
		return nil, err
	}
	d.needed = time.Now()
	if err := table.SetMark(refused, owned.ConnMarkEnded, datagramHold); err != nil {
		return nil, err
	}
	slog.Info("ended the connections that the policies refuse", "connections", len(refused))
	return judge.connections(), nil
}
