// Package announce makes exactly one node answer ARP and NDP for each LoadBalancer
// address, on the link whose subnet holds it. The Service proxy does the rest. The
// package changes nothing in the kernel, and keeps one file in the run folder.
package announce

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/source/servicewatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/owned"
)

// The problems that this package reports.
const (
	Failed     problem.Kind = "LoadBalancerFailed"
	Conflict   problem.Kind = "LoadBalancerAddressConflict"
	Unanswered problem.Kind = "LoadBalancerAddressUnanswered"
)

// tick is how often the election moves on while there is an address.
const tick = 100 * time.Millisecond

// Feature is the announcement on the LAN. Its flag is among the shared settings, since BGP needs it too.
type Feature struct{}

// Flags defines none.
func (Feature) Flags(*pflag.FlagSet) {}

// Check refuses a cluster file, which has no Services.
func (Feature) Check(cfg feature.Config) error {
	if len(cfg.BalancerRanges) > 0 && cfg.ClusterFile != "" {
		return errors.New("--load-balancer-cidr needs the API server's Services, so it does not work with " +
			"--cluster-file")
	}
	return nil
}

// Start adds the part, if there is a range.
func (Feature) Start(ctx context.Context, node *feature.Node) error {
	if len(node.BalancerRanges) == 0 {
		return nil
	}
	p := &part{
		node: node, book: balancer.Book{Ranges: node.BalancerRanges}, segments: map[int]*segment{},
		unansweredSince: map[netip.Addr]time.Time{},
	}
	if data, err := os.ReadFile(holdingsPath(node.Folders.Data)); err == nil {
		_ = json.Unmarshal(data, &p.stored) // without it, the addresses are elected anew
	}
	p.before = p.stored
	runner := node.Parts.Add(reconcile.Spec{Name: "load balancer", Failure: Failed}, p)
	p.feed = node.Services.Follow(ctx, node.API, runner.Wake)
	node.Network.OnChange(runner.Wake)
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		if e.Lost() || e.Kind == unix.RTM_NEWLINK || e.Kind == unix.RTM_DELLINK {
			runner.Damaged()
		}
	})
	node.Status.AddNode(p.describe)
	return node.Metrics.Register(addressMetrics{p})
}

// Remove takes away the file. The addresses pass to other nodes by themselves.
func (Feature) Remove(folders feature.Folders) ([]string, error) {
	return feature.RemoveFiles(holdingsPath(folders.Data))
}

// holdingsPath does not outlast a reboot, after which the node holds nothing.
func holdingsPath(dataDir string) string {
	return filepath.Join(owned.RunDir(dataDir), "load-balancer.json")
}

type part struct {
	node *feature.Node
	feed *servicewatch.Feed
	book balancer.Book
	// segments are by their link's index, and were opened for host.
	segments map[int]*segment
	host     *machine.Facts
	// stored is what the file holds, and before what it held at the start.
	stored, before  holdings
	unansweredSince map[netip.Addr]time.Time
	shown           wake.Value[shown]
	taken           atomic.Uint64
}

// Sync moves each link's election on. It goes on from what it last knew while the API server is away.
func (p *part) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	var result reconcile.Result
	result.Report(Failed, p.feed.Err())
	changes, synced := p.feed.Drain()
	p.book.Update(changes)
	network := p.node.Network.Get()
	if !synced || network == nil {
		result.Waiting = true
		return result, nil
	}
	var err error
	if full || network.Host != p.host {
		err = p.openSegments(network.Host)
	}
	held := holdings{}
	for _, s := range p.segments {
		taken, stepErr := s.step(p.book.Addresses, *p.node.Nodes.Get())
		p.taken.Add(uint64(taken))
		err = errors.Join(err, stepErr)
		s.addHeld(held)
		result.Problems = append(result.Problems, s.conflicts()...)
	}
	p.store(held)
	now := shown{p.book.Addresses, slices.Collect(maps.Values(p.segments))}
	p.shown.Set(&now)
	result.Problems = append(result.Problems, p.unanswered(now, network)...)
	if len(p.book.Addresses) > 0 {
		result.Again = tick
	}
	return result, err
}

func (p *part) store(held holdings) {
	if maps.Equal(held, p.stored) {
		return
	}
	p.stored = held
	data, _ := json.Marshal(held)
	_, _ = atomicfile.Write(holdingsPath(p.node.Folders.Data), data, 0o644) // it only spares a restart an election
}

// openSegments closes the segment of a link that has lost its carrier, so that it listens before it answers again.
func (p *part) openSegments(host *machine.Facts) error {
	p.host = host
	places, subnets, err := p.findPlaces(host)
	p.node.Publisher.SetBalancerSubnets(subnets)
	for index, s := range p.segments {
		if !reflect.DeepEqual(places[index], s.place) {
			s.close()
			delete(p.segments, index)
		}
	}
	for index, place := range places {
		if p.segments[index] != nil {
			continue
		}
		s, openErr := openSegment(place, p.node.NodeName, p.before)
		if openErr == nil {
			p.segments[index] = s
		}
		err = errors.Join(err, openErr)
	}
	p.before = nil
	return err
}

func (p *part) findPlaces(host *machine.Facts) (places map[int]place, subnets []netip.Prefix, err error) {
	places = map[int]place{}
	for _, subnet := range host.Subnets {
		if !p.node.BalancerRanges.Overlaps(subnet.Prefix) || slices.Contains(subnets, subnet.Prefix) {
			continue
		}
		link, lookErr := net.InterfaceByIndex(subnet.Link.Index)
		if lookErr != nil || link.Flags&net.FlagRunning == 0 || len(link.HardwareAddr) != len(broadcast) {
			continue
		}
		own, addrErr := addressIn(link, subnet.Prefix)
		if addrErr != nil {
			err = errors.Join(err, addrErr)
			continue
		}
		subnets = append(subnets, subnet.Prefix)
		found := places[link.Index]
		places[link.Index] = place{
			link: *link, subnets: append(found.subnets, subnet.Prefix), own: cmp.Or(found.own, own),
		}
	}
	return places, subnets, err
}

func addressIn(link *net.Interface, subnet netip.Prefix) (netip.Addr, error) {
	addrs, err := link.Addrs()
	if err != nil {
		return netip.Addr{}, fmt.Errorf("listing the addresses of %s: %w", link.Name, err)
	}
	for _, addr := range addrs {
		if network, ok := addr.(*net.IPNet); ok {
			if own, _ := netipx.FromStdIPNet(network); own.Masked() == subnet {
				return own.Addr(), nil
			}
		}
	}
	return netip.Addr{}, fmt.Errorf("link %s has lost its address in %s", link.Name, subnet)
}
