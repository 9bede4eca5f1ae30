package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/lan"
	"github.com/podway/podway/daemon/internal/model/cluster"
	model "github.com/podway/podway/daemon/internal/model/egress"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/kernel/nlsock"
)

// viewPart publishes the view, and keeps the record. It is safe for concurrent use.
type viewPart struct {
	*Feature
	namespaces *kube.Mirror[model.Annotation]
	stopWatch  context.CancelFunc

	mu    sync.Mutex
	offer cluster.EgressOffer
	// annotations are those of the mirror at revision, and at first the record's. They are nil while not known.
	annotations map[string]model.Annotation
	revision    uint64
	// topology was made from network and nodeExists, and at first is the last daemon's. It may be nil.
	topology   *model.Topology
	planner    model.Planner
	network    *plan.Network
	nodeExists bool
	// outdated says that the view has to be made again, and recorded that the record has the annotations.
	outdated, recorded bool
	// blind is set while the node can neither read the Namespaces nor assume that none has the annotation.
	blind error
}

func (p *viewPart) Sync(_ context.Context, full bool) (reconcile.Result, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	result := reconcile.Result{Planned: true}
	var offerErr error
	if full {
		offerErr = p.findOffer()
		p.recorded = false
	}
	result.Waiting = p.refresh() == nil
	watchErr := p.namespaces.Err()
	p.blind = nil
	if len(p.Ranges) == 0 && len(p.annotations) == 0 && p.firstUsers.Get() != nil {
		forbidden := kube.IsForbidden(watchErr)
		if forbidden && p.annotations == nil {
			p.blind = p.whyBlind()
		}
		if p.blind == nil && (p.revision > 0 || forbidden) {
			return reconcile.Result{Done: true}, p.retire()
		}
	}
	p.announce()
	result.Report(NotKnown, p.blind)
	if p.blind == nil {
		result.Report(Failed, watchErr)
	}
	err := errors.Join(offerErr, p.record())
	result.Report(Failed, err)
	result.Retry = err != nil
	return result, nil
}

// wasUser says that this node's own Node had the feature on when the daemon started.
func (p *viewPart) wasUser() bool {
	users := p.firstUsers.Get()
	return users != nil && slices.Contains(*users, p.Node.NodeName)
}

// whyBlind is for a node that has no range, and may not read the Namespaces. It is nil if no Node has the feature on.
func (p *viewPart) whyBlind() error {
	users := usersAmong(*p.Nodes.Get())
	if p.wasUser() {
		users = append(users, p.Node.NodeName)
	}
	if len(users) == 0 {
		return nil
	}
	return fmt.Errorf("new pods do not start on this node, since their namespace may have an egress address: Node %s "+
		"says that egress addresses are on, but this daemon has no --egress-cidr and may not read Namespaces; restore "+
		"the chart's value egress.cidrs, or delete that Node if it is gone", users[0])
}

// announce has the Node say that the feature is on. A daemon that has only other nodes' word for that does not repeat
// it, or two such nodes would keep each other waiting.
func (p *viewPart) announce() {
	var offer *cluster.EgressOffer
	if len(p.Ranges) > 0 || len(p.annotations) > 0 || p.annotations == nil && p.wasUser() {
		offer = new(p.offer)
	}
	p.Node.Publisher.SetEgressOffer(offer)
}

func (p *viewPart) record() error {
	if p.recorded {
		return nil
	}
	_, err := p.files.record.Write(record{p.annotations})
	err = errors.Join(err, p.holdBackNewPods(true))
	p.recorded = err == nil
	return err
}

// retire turns the feature off, as it has no range and no namespace uses it any more.
func (p *viewPart) retire() error {
	p.stopWatch()
	p.annotations, p.outdated = map[string]model.Annotation{}, true
	p.refresh()
	p.announce()
	if err := p.holdBackNewPods(false); err != nil {
		return err
	}
	if _, err := removePath(p.Node.Folders); err != nil {
		return err
	}
	_, err := feature.RemoveFiles(p.files.memory.Path, p.files.topology.Path, p.files.record.Path)
	return err
}

// current returns the view with all that has been heard so far, or says why that is too little.
func (p *viewPart) current() (*model.View, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if view := p.refresh(); view != nil {
		return view, nil
	}
	return nil, cmp.Or(p.blind, errors.New("it has not read the Namespaces and the Nodes yet"))
}

// refresh needs mu. While no namespace has the annotation, it does not look at the nodes.
func (p *viewPart) refresh() *model.View {
	p.followNamespaces()
	if len(p.annotations) > 0 {
		p.followNetwork()
	}
	if p.annotations == nil || len(p.annotations) > 0 && p.topology == nil {
		return nil
	}
	if p.outdated || p.view.Get() == nil {
		settings := model.Settings{Ranges: p.Ranges, BalancerRanges: p.BalancerRanges}
		p.view.Set(model.NewView(settings, p.topology, p.offer, p.annotations))
		p.outdated = false
	}
	return p.view.Get()
}

func (p *viewPart) followNamespaces() {
	if p.namespaces.Revision() == p.revision {
		return
	}
	annotations := map[string]model.Annotation{}
	p.revision, _ = p.namespaces.Each(func(key kube.Key, annotation *model.Annotation) {
		if annotation.Set {
			annotations[key.Name] = *annotation
		}
	})
	if p.annotations == nil || !maps.Equal(annotations, p.annotations) {
		p.annotations, p.outdated, p.recorded = annotations, true, false
	}
}

func (p *viewPart) followNetwork() {
	network, nodes := p.Network.Get(), p.Nodes.Get()
	if network == nil || nodes == nil {
		return
	}
	nodeExists := nodes.Find(p.Node.NodeName) != nil
	if network == p.network && nodeExists == p.nodeExists {
		return
	}
	p.network, p.nodeExists = network, nodeExists
	topology := p.planner.Topology(network, nodeExists)
	if topology != nil && !topology.Equal(p.topology) {
		p.topology, p.outdated = topology, true
	}
}

// findOffer asks the kernel which addresses this node could hold.
func (p *viewPart) findOffer() error {
	_, subnets, err := lan.FindPlaces(p.Ranges)
	if err != nil {
		return err
	}
	addrs, err := nlsock.Retry(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return fmt.Errorf("listing addresses: %w", err)
	}
	offer := cluster.EgressOffer{Subnets: subnets, BGP: p.Node.BGP && len(p.Ranges) > 0}
	// kube-proxy in IPVS mode puts any Service's externalIP on a link of every node.
	ipvs, _ := net.InterfaceByName(machine.IPVSLink)
	for _, addr := range addrs {
		a, _ := netipx.FromStdIP(addr.IP)
		if p.Ranges.Contains(a) && (ipvs == nil || addr.LinkIndex != ipvs.Index) {
			offer.Addresses = append(offer.Addresses, a)
		}
	}
	slices.SortFunc(offer.Addresses, netip.Addr.Compare)
	if !reflect.DeepEqual(offer, p.offer) {
		p.offer, p.outdated = offer, true
	}
	return nil
}
