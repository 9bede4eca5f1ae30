package explain

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

// daemons asks each node's daemon what only it can know.
type daemons struct {
	dial   session.Dialer
	byNode map[string]*daemon
	notes  []string
	// policiesApply is false with a cluster file.
	policiesApply bool
}

type daemon struct {
	session *session.Client
	// entered says that the session works, even if the daemon does not.
	entered bool
	leases  []status.Lease
	// services is nil unless Podway's proxy has listed them.
	services      []status.Service
	askedServices bool
	status        status.Node
	err           error
}

func (d *daemons) of(ctx context.Context, node string) *daemon {
	if d.byNode[node] == nil {
		n := &daemon{}
		n.session, n.err = d.dial(ctx, node)
		if n.err == nil {
			n.status, n.err = session.Status.Call(ctx, n.session, session.None{})
			n.entered = !errors.Is(n.err, session.ErrTransport)
		}
		d.byNode[node] = n
	}
	return d.byNode[node]
}

func (d *daemons) close() {
	for _, n := range d.byNode {
		if n.session != nil {
			n.session.Close()
		}
	}
}

func (d *daemons) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(d.notes, text) {
		d.notes = append(d.notes, text)
	}
}

// denies reports whether a decision stops the flow on the node that makes it.
func (d *daemons) denies(ctx context.Context, node string, decision policy.Decision) bool {
	if decision.Allowed() {
		return false
	}
	if n := d.of(ctx, node); n.err == nil && !n.status.PolicyEnforced {
		d.note("Node %s runs with --network-policy=false or dry-run, so it drops nothing that a policy denies.", node)
		return false
	}
	return true
}

// follow sets the flow's path, and the source that is seen. A node's source is
// the kernel's choice, unless it is pinned.
func (d *daemons) follow(ctx context.Context, f *Flow, pinned bool) {
	switch {
	case f.To.Kind == Address && f.To.Node != "":
		f.Path, f.Reason = status.NoPath, "the address is in the pod range of "+f.To.Node+", and no pod has it"
	case f.From.Node == "":
		f.Path, f.Reason, f.Seen = Outside,
			"the source is outside the cluster, and needs a route of its own to this address", f.From.Address
	default:
		if err := d.of(ctx, f.From.Node).follow(ctx, f, pinned); err != nil {
			f.Path, f.Reason = Unknown, "the daemon on "+f.From.Node+" could not be asked"
			d.note("%v", err)
		}
	}
}

func (n *daemon) follow(ctx context.Context, f *Flow, pinned bool) error {
	if n.err != nil {
		return n.err
	}
	to := f.To.Address
	route, err := session.Lookup.Call(ctx, n.session, to)
	if err != nil {
		return err
	}
	peer, r, err := n.peer(ctx, f.To)
	if err != nil {
		return err
	}
	if f.From.Kind == Node && !pinned && route.Source.IsValid() {
		f.From.Address = route.Source
	}
	f.Seen = f.From.Address
	switch inRange := r.Range.Contains(to); {
	case inRange && r.Path != status.NoPath && !route.Ours:
		f.Path, f.Reason = status.NoPath,
			fmt.Sprintf("%s does not use Podway's route to %s, and finds %s", f.From.Node, r.Range, route)
	case inRange || f.From.Kind != Node && slices.Contains(peer.Addresses, to):
		f.Path, f.Reason, f.Health, f.LastHandshake = r.Path, r.Reason, peer.Health, peer.LastHandshake
	case f.To.Kind == Address &&
		slices.ContainsFunc(n.status.Services, func(s status.ServiceRange) bool { return s.Prefix.Contains(to) }):
		f.Path, f.Reason, f.Seen = status.NoPath,
			"the address is in a service range, and no Service is known to have it",
			netip.Addr{}
	case route.Error != "":
		f.Path, f.Reason = status.NoPath, fmt.Sprintf("%s has %s", f.From.Node, route)
	case f.To.Node == f.From.Node || route.Table == session.LocalTable:
		f.Path, f.Reason = Local, "both ends are on one node"
		if f.Service != nil && f.From.Address == to {
			f.Seen = netip.Addr{} // kube-proxy masquerades a pod that reaches itself
		}
	case f.From.Kind == Node && f.To.Kind == Node:
		f.Path, f.Reason = Underlay, "traffic between nodes is neither tunnelled nor encrypted"
	default:
		f.Path, f.Reason = Outside, fmt.Sprintf("it leaves %s by the route %s", f.From.Node, route)
		spared := slices.ContainsFunc(n.status.NoMasquerade, func(p netip.Prefix) bool { return p.Contains(to) })
		if f.From.Kind != Node && n.status.Masquerade && !spared {
			f.Seen = route.Source
		}
	}
	return nil
}

// peer returns zero values unless the end is on another node.
func (n *daemon) peer(ctx context.Context, end End) (status.Peer, status.PeerRange, error) {
	if end.Node == "" || end.Node == n.status.Name {
		return status.Peer{}, status.PeerRange{}, nil
	}
	peers, err := session.Peers.Call(ctx, n.session, []string{end.Node})
	for _, peer := range peers {
		for _, r := range peer.Ranges {
			if r.Range.Addr().Is6() == end.Address.Is6() {
				return peer, r, nil
			}
		}
	}
	return status.Peer{}, status.PeerRange{}, err
}
