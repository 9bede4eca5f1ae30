// Package wireguard keeps the node's WireGuard device, key and peers. It uses
// the kernel's WireGuard, and wireguard-go inside the daemon where there is none.
// The routes through the device, and the rules that stop traffic in clear, are routing's.
package wireguard

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/owned"
)

// Failed is the problem of a device that cannot be set up. It has routing's kind, as the routes wait for it.
const Failed problem.Kind = "SyncFailed"

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node    *feature.Node
	Network *wake.Value[plan.Network]
	Routed  *wake.Latch
}

// Outputs are what other features may read.
type Outputs struct {
	// WireGuard is set each time that the device was written to.
	WireGuard *wake.Value[plan.WireGuard]
}

// Feature is encryption. Its flags are among the plan's settings.
type Feature struct {
	Inputs
	Outputs
}

// New touches nothing.
func New(in Inputs) *Feature {
	return &Feature{in, Outputs{WireGuard: new(wake.Value[plan.WireGuard])}}
}

// Start loads or makes the key, and adds the part that keeps the device.
func (f *Feature) Start(context.Context) error {
	node := f.Node
	spec := reconcile.Spec{Name: "wireguard", Failure: Failed}
	p := &part{Feature: f}
	feature.Answer(node, http.MethodPost+" "+status.RotateKeyPath, p.rotateKey)
	if !node.UsesWireGuard() {
		f.clearAway(spec)
		return nil
	}
	links, err := device.Open(node.Folders.Sysctls)
	if err != nil {
		return err
	}
	d, err := Open(links, node.Folders.Data, node.WireGuardPort)
	if err != nil {
		return err
	}
	p.links, p.device = links, d
	if node.Publisher != nil {
		node.Publisher.SetPublicKey(d.PublicKey())
	}
	runner := node.AddBeforePods(spec, p)
	f.Network.OnChange(runner.Wake)
	node.Kernel.OnLink(owned.WireGuard, runner.Disturbed)
	node.Status.AddNode(func(s *status.Node) { s.Encryption = p.describe() })
	node.Status.AddPeers(p.describePeers)
	return node.Metrics.Register(handshakeMetrics{p})
}

// clearAway deletes an earlier daemon's device, once this node's routes have left it and peers
// have had a moment to hear that its key is withdrawn. The key stays for the next time.
func (f *Feature) clearAway(spec reconcile.Spec) {
	node := f.Node
	spec.After = []*wake.Latch{f.Routed}
	if node.Publisher != nil {
		spec.After = append(spec.After, node.Publisher.Announced)
	}
	node.ClearAway(spec, func(feature.Folders) ([]string, error) {
		if _, err := netlink.LinkByName(owned.WireGuard); err == nil {
			time.Sleep(time.Second)
		}
		return feature.RemoveLink(owned.WireGuard)
	})
}

// Remove takes away the device and the key.
func Remove(folders feature.Folders) ([]string, error) {
	link, linkErr := feature.RemoveLink(owned.WireGuard)
	key, keyErr := feature.RemoveFiles(keyPath(folders.Data))
	return slices.Concat(link, key), errors.Join(linkErr, keyErr)
}

type part struct {
	*Feature
	links device.Links

	// mu guards the device, which podwayctl also asks about.
	mu     sync.Mutex
	device *Device

	// applied is the plan that the device was last given, and problems what came of it.
	applied  *plan.Network
	problems []problem.Problem
}

// Sync keeps the link, and compares the peers if they may have changed.
func (p *part) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	network := p.Network.Get()
	if network == nil {
		return reconcile.Result{Waiting: true}, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	result := reconcile.Result{Planned: network != p.applied}
	index, err := p.applyLink(&result, network.Local)
	linkWritten := result.Writes > 0
	if err == nil && (full || linkWritten || result.Planned) {
		var written bool
		written, p.problems, err = p.device.Apply(peersOf(network))
		result.Note(written, "peers of "+owned.WireGuard)
	}
	if last := p.WireGuard.Get(); last == nil || last.Link != index || linkWritten {
		p.WireGuard.Set(&plan.WireGuard{Link: index})
	}
	p.applied, result.Problems = network, p.problems
	return result, err
}

func (p *part) applyLink(result *reconcile.Result, local *plan.Local) (index int32, err error) {
	link, created, err := p.device.Link(local.OverlayMTU)
	if err != nil {
		return 0, err
	}
	configured, err := p.links.Configure(link, local.OverlayMTU, local.NodeAddrs())
	result.Note(created || configured, "link "+owned.WireGuard)
	if err != nil {
		return 0, err
	}
	return int32(link.Attrs().Index), nil
}

// peersOf returns the peers that have a key, oldest first.
func peersOf(network *plan.Network) (peers []Peer) {
	byAge := slices.Clone(network.Peers)
	slices.SortFunc(byAge, func(a, b *plan.Peer) int { return cluster.CompareAge(a.Node, b.Node) })
	for _, peer := range byAge {
		if peer.PublicKey() == "" {
			continue
		}
		allowed := peer.RoutedRanges()
		for _, addr := range peer.Addresses {
			allowed = append(allowed, ips.Single(addr))
		}
		peers = append(peers, Peer{
			Name: peer.Node.Name, PublicKey: peer.PublicKey(), Endpoint: peer.Endpoint, Allowed: allowed,
		})
	}
	return peers
}
