//go:build linux

package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/trial"
	"github.com/podway/podway/daemon/internal/ctl/diagnose/report"
	"github.com/podway/podway/daemon/internal/ctl/reach/local"
	"github.com/podway/podway/daemon/internal/feature/services"
	"github.com/podway/podway/daemon/internal/report/history"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/version"
)

// longestSilence ends a session whose client vanished, and with it any listener.
const longestSilence = 5 * time.Minute

type server struct {
	handlers map[string]func(json.RawMessage) (json.RawMessage, error)
	trial    *trial.Trial
}

func handle[In, Out any](s *server, op Op[In, Out], do func(In) (Out, error)) {
	s.handlers[string(op)] = func(input json.RawMessage) (json.RawMessage, error) {
		var in In
		if err := json.Unmarshal(input, &in); err != nil {
			return nil, fmt.Errorf("reading the input of %s: %w", op, err)
		}
		out, err := do(in)
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	}
}

// relay has the daemon answer an operation.
func relay[In, Out any](ctx context.Context, s *server, daemon local.Client, op Op[In, Out], path string) {
	handle(s, op, func(in In) (Out, error) { return local.Post[Out](ctx, daemon, path, in) })
}

// knows looks among the node's own pods, and then asks the daemon, which may know the cluster's.
func (n Node) knows(ctx context.Context, name status.Ref) (bool, error) {
	leases, err := local.ReadLeases(n.DataDir)
	for _, lease := range leases {
		if name.Selects(status.Ref{Namespace: lease.Pod.Namespace, Name: lease.Pod.Name}) {
			return true, nil
		}
	}
	for _, path := range []string{status.KnowsPath, status.FlowsKnowPath} {
		if known, _ := local.Post[bool](ctx, local.Client{DataDir: n.DataDir}, path, name); known { // it may be down
			return true, nil
		}
	}
	return false, err
}

func (n Node) newServer(ctx context.Context) *server {
	s := &server{handlers: map[string]func(json.RawMessage) (json.RawMessage, error){}}
	daemon := local.Client{DataDir: n.DataDir}
	handle(s, Status, func(None) (status.Node, error) { return daemon.Node(ctx) })
	handle(s, Peers, func(names []string) ([]status.Peer, error) { return daemon.Peers(ctx, names...) })
	handle(s, Services, func(None) ([]status.Service, error) {
		return local.Get[[]status.Service](ctx, daemon, status.ServicesPath)
	})
	handle(s, Drops, func(after int64) ([]status.Drop, error) {
		return local.Get[[]status.Drop](ctx, daemon, fmt.Sprint(status.DropsPath, "?after=", after))
	})
	handle(s, RecordsFlows, func(None) (bool, error) { return n.recordsFlows(ctx), nil })
	handle(s, Flows, func(query status.FlowQuery) (history.Excerpt, error) { return n.flows(ctx, query) })
	handle(s, Knows, func(name status.Ref) (bool, error) { return n.knows(ctx, name) })
	handle(s, Leases, func(None) ([]status.Lease, error) { return local.ReadLeases(n.DataDir) })
	relay(ctx, s, daemon, RotateKey, status.RotateKeyPath)
	relay(ctx, s, daemon, Disconnect, status.DisconnectPath)
	handle(s, Report, func(None) ([]byte, error) { return report.Archive(ctx, n.DataDir, n.CNIConfDir) })
	n.handleCapture(ctx, s)
	n.handleIsolation(ctx, s)
	handle(s, Lookup, func(to netip.Addr) (Route, error) { return lookup(to), nil })
	handle(s, HasProxy, func(addr netip.Addr) (bool, error) { return services.HasRulesFor(addr), nil })
	handle(s, Resolve, Query.Ask)
	handle(s, OpenTrial, func(port uint16) (trial.Site, error) {
		node, err := daemon.Node(ctx)
		if err == nil && s.trial == nil {
			s.trial, err = trial.Open(n.DataDir, n.SysctlDir, node, port)
		}
		if err != nil {
			return trial.Site{}, err
		}
		return s.trial.Site, nil
	})
	handle(s, Send, func(probes []trial.Probe) ([]trial.Result, error) {
		if s.trial == nil {
			return nil, errors.New("no trial is open")
		}
		return s.trial.Send(probes)
	})
	n.handleMigration(ctx, s)
	return s
}

// Serve answers requests, one at a time, until its input or ctx ends.
func (n Node) Serve(parent context.Context, in io.Reader, out io.Writer) (err error) {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	s := n.newServer(ctx)
	defer func() {
		if s.trial != nil {
			err = errors.Join(err, s.trial.Close())
		}
	}()
	requests := make(chan request)
	go func() {
		defer close(requests)
		for decoder := json.NewDecoder(in); ; {
			var r request
			if err := decoder.Decode(&r); err != nil {
				return
			}
			select {
			case requests <- r:
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(longestSilence):
			return fmt.Errorf("no request came for %s", longestSilence)
		case r, open := <-requests:
			if !open {
				return nil
			}
			if err := json.NewEncoder(out).Encode(s.answer(r)); err != nil {
				return err
			}
		}
	}
}

func (s *server) answer(r request) response {
	handler := s.handlers[r.Op]
	if handler == nil {
		return response{
			Error: fmt.Sprintf("podwayctl %s on the node does not know %q; use the same release on both ends",
				version.String(), r.Op),
		}
	}
	output, err := handler(r.Input)
	if err != nil {
		return response{Error: err.Error()}
	}
	return response{Output: output}
}
