package agent

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/feature/wireguard"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

func (a *agent) applyWireGuard(p *pass) error {
	removed, err := a.devices.Remove(owned.Tunnel)
	a.note(p, removed, "link "+owned.Tunnel)
	if err = errors.Join(err, a.applyWireGuardLink(p)); err != nil {
		return err
	}
	return a.applyWireGuardPeers(p)
}

func (a *agent) applyWireGuardLink(p *pass) error {
	a.links.WireGuard = 0
	link, created, err := a.wireguard.Link(a.local.OverlayMTU)
	if err != nil {
		return err
	}
	changed, err := a.devices.Configure(link, a.local.OverlayMTU, a.local.NodeAddrs())
	if a.note(p, created || changed, "link "+owned.WireGuard); err == nil {
		a.links.WireGuard = int32(link.Attrs().Index)
	}
	return err
}

func (a *agent) applyWireGuardPeers(p *pass) error {
	var peers []wireguard.Peer
	for _, peer := range slices.SortedFunc(maps.Values(a.peers), func(x, y *plan.Peer) int {
		return cluster.CompareAge(x.Node, y.Node)
	}) {
		if peer.PublicKey() == "" {
			continue
		}
		w := wireguard.Peer{Name: peer.Node.Name, PublicKey: peer.PublicKey(), Endpoint: peer.Endpoint}
		for _, r := range peer.Ranges {
			if r.Routed {
				w.Allowed = append(w.Allowed, r.Prefix)
			}
		}
		for _, addr := range peer.Addresses {
			w.Allowed = append(w.Allowed, netip.PrefixFrom(addr, addr.BitLen()))
		}
		peers = append(peers, w)
	}
	changed, problems, err := a.wireguard.Apply(peers)
	a.note(p, changed, "peers of "+owned.WireGuard)
	if a.problems.Set("wireguard", problems...); len(problems) > 0 {
		a.rankSelf()
	}
	return err
}

func (a *agent) encryption() *status.Encryption {
	if a.wireguard == nil {
		return nil
	}
	return &status.Encryption{
		PublicKey: a.wireguard.PublicKey(), Port: a.cfg.WireGuardPort, InProcess: a.wireguard.InProcess(),
	}
}

func (a *agent) rotateKey(ctx context.Context) (*status.Encryption, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.wireguard == nil:
		return nil, errors.New("this node has no key, as encryption is off; turn it on with --encryption wireguard")
	case a.synced.IsZero():
		return nil, errors.New("the key was not replaced, as the daemon is not ready; see \"podwayctl status\"")
	case a.problems.Has("watching nodes"):
		return nil, errors.New("the key was not replaced, as peers could not be told: the API server is unavailable")
	}
	err := a.wireguard.Rotate(func(string) error {
		if a.announce(); a.publisher == nil {
			return nil // the operator puts the key in the cluster file
		}
		_, err := a.publisher.Flush(context.WithoutCancel(ctx))
		return err
	})
	if err == nil {
		slog.Info("replaced the WireGuard key", "publicKey", a.wireguard.PublicKey())
	}
	return a.encryption(), err
}
