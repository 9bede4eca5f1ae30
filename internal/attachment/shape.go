package attachment

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

const (
	// bucketHandle tells Podway's qdiscs from those of the plugin "bandwidth".
	bucketHandle  = owned.Protocol << 16
	ingressHandle = 0xffff << 16
	// The kernel counts a bucket's depth in ticks of 64 ns.
	ticksPerSecond = 1e9 / 64

	defaultBurstSeconds = 0.05
	queueSeconds        = 0.05
	// minQueue holds a whole offloaded segment, most of which would else be dropped.
	minQueue = 96 << 10
)

// shape limits what the pod receives on the veth itself, and what it sends on
// an ifb device, since a link can only queue on its way out.
func (s *session) shape(r *Record, veth *rtnl.Link) error {
	if limit := r.Bandwidth.Ingress; limit.Rate > 0 {
		if err := netlink.QdiscReplace(bucket(veth, limit, veth.MTU)); err != nil {
			return fmt.Errorf("limiting what the pod receives (needs the kernel module sch_tbf): %w", err)
		}
	}
	if r.Bandwidth.Egress.Rate > 0 {
		if err := s.shapeEgress(r, veth); err != nil {
			return fmt.Errorf("limiting what the pod sends (needs the kernel modules ifb, sch_tbf, sch_ingress, "+
				"cls_u32 and act_mirred): %w", err)
		}
	}
	return nil
}

func (s *session) shapeEgress(r *Record, veth *rtnl.Link) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = shaperLink(r.Key()), veth.MTU, mac(0x0a, r.Key())
	err := netlink.LinkAdd(&netlink.Ifb{LinkAttrs: attrs})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	ifb, err := s.host.Link(attrs.Name)
	if err != nil {
		return err
	}
	_ = s.host.SkipLinkLocal(ifb)
	if err := netlink.QdiscReplace(bucket(ifb, r.Bandwidth.Egress, attrs.MTU)); err != nil {
		return err
	}
	if err := s.host.SetUp(ifb); err != nil {
		return err
	}
	index := int(veth.Index)
	ingress := &netlink.Ingress{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_INGRESS, Handle: ingressHandle},
	}
	err = netlink.QdiscAdd(ingress)
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	if r.Origin != nil {
		if err := spareSolicitations(index); err != nil {
			return err
		}
	}
	everything := netlink.FilterAttrs{
		LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Priority: owned.Protocol, Protocol: unix.ETH_P_ALL,
	}
	_ = netlink.FilterDel(&netlink.U32{FilterAttrs: everything}) // one that leads to an earlier ifb
	return netlink.FilterAdd(&netlink.U32{
		FilterAttrs: everything, Actions: []netlink.Action{netlink.NewMirredAction(int(ifb.Index))},
	})
}

func bucket(link *rtnl.Link, limit netconf.Limit, mtu int) *netlink.Tbf {
	rate, burst := float64(limit.Rate/8), float64(limit.Burst/8)
	if burst == 0 {
		burst = rate * defaultBurstSeconds
	}
	burst = min(max(burst, float64(2*mtu)), 1<<30) // a packet larger than the bucket never passes
	return &netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: int(link.Index), Parent: netlink.HANDLE_ROOT, Handle: bucketHandle},
		Rate:       limit.Rate / 8,
		Buffer:     uint32(min(math.Ceil(burst/rate*ticksPerSecond), math.MaxUint32)),
		Limit:      uint32(min(burst+max(rate*queueSeconds, minQueue), math.MaxInt32)),
	}
}

// bandwidth returns the limits that the kernel holds for an attachment.
func (k *kernel) bandwidth(key ipam.Key) (netconf.Bandwidth, error) {
	qdiscs, err := k.qdiscs()
	if err != nil {
		return netconf.Bandwidth{}, fmt.Errorf("listing qdiscs: %w", err)
	}
	limit := func(link *rtnl.Link) netconf.Limit {
		for _, q := range qdiscs {
			if tbf, ok := q.(*netlink.Tbf); ok && link != nil && tbf.LinkIndex == int(link.Index) &&
				tbf.Handle == bucketHandle {
				return netconf.Limit{
					Rate: 8 * tbf.Rate, Burst: 8 * uint64(float64(tbf.Rate)*float64(tbf.Buffer)/ticksPerSecond),
				}
			}
		}
		return netconf.Limit{}
	}
	return netconf.Bandwidth{Ingress: limit(k.links[hostLink(key)]), Egress: limit(k.links[shaperLink(key)])}, nil
}

func (s *session) isShaped(r *Record, k *kernel) (bool, error) {
	have, err := k.bandwidth(r.Key())
	want := r.Bandwidth
	if err != nil || have.Ingress.Rate/8 != want.Ingress.Rate/8 || have.Egress.Rate/8 != want.Egress.Rate/8 {
		return false, err
	}
	if want.Egress.Rate == 0 {
		return true, nil
	}
	ifb := k.links[shaperLink(r.Key())]
	filters, err := nlsock.Retry(func() ([]netlink.Filter, error) {
		return netlink.FilterList(&netlink.Device{
			LinkAttrs: netlink.LinkAttrs{Index: int(k.links[r.HostLink].Index)},
		}, netlink.HANDLE_MIN_INGRESS)
	})
	return ifb.Up && slices.ContainsFunc(filters, func(f netlink.Filter) bool {
		u32, ok := f.(*netlink.U32)
		return ok && u32.RedirIndex == int(ifb.Index)
	}), err
}
