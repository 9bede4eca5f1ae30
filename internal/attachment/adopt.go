package attachment

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// Origin is what the veth of an adopted pod was like on its bridge.
type Origin struct {
	Link string `json:"link"`
	MAC  string `json:"mac"`
	// PodMAC is that of the pod's end, and empty if it is not known.
	PodMAC string `json:"podMAC,omitempty"`
}

// Adoptee is a running pod that another plugin attached to a bridge.
type Adoptee struct {
	ipam.Lease[Detail]
	// Veth is the name that the node's end has now.
	Veth string
}

// Adopt makes attachments of pods that run. Their veths stay on the bridge, and carry packets throughout.
// It calls recorded once List has the pods, and before their links change. It can be run again after any failure.
func (s *Store) Adopt(pods []Adoptee, recorded func() error) error {
	session, err := s.beginInDaemon()
	if err != nil {
		return err
	}
	defer session.end()
	for _, pod := range pods {
		if err := session.record(pod.Lease); err != nil {
			return fmt.Errorf("recording %s: %w", pod.Owner, err)
		}
	}
	if err := recorded(); err != nil {
		return err
	}
	for _, pod := range pods {
		err := session.adoptLink(pod)
		if err != nil && !isGone(err) {
			return fmt.Errorf("adopting link %s of %s: %w", pod.Veth, pod.Owner, err)
		}
	}
	_, err = session.syncTable()
	return err
}

// record keeps the attachment's lock, so that no repair takes the record for that of a dead pod.
func (s *session) record(lease ipam.Lease[Detail]) error {
	leases, err := s.leases(lease.Owner.Network)
	if err != nil {
		return err
	}
	locked, _ := poll(dyingTime, func() (bool, error) { return s.locks.tryLock(lease.Owner.Key()), nil })
	if !locked {
		return errors.New("a call of the plugin is running for it")
	}
	return leases.Put(lease)
}

func (s *session) adoptLink(pod Adoptee) error {
	r := new(recordOf(pod.Lease))
	veth, err := s.host.Link(pod.Veth)
	if err != nil {
		return err
	}
	// The alias comes first: with it, a renamed link counts as a finished attachment.
	if err := s.host.SetAlias(veth, r.alias()); err != nil {
		return err
	}
	if err := s.rename(veth, r.HostLink); err != nil {
		return err
	}
	veth.Name = r.HostLink
	if err := s.host.SetUp(veth); err != nil {
		return err
	}
	if !bytes.Equal(veth.MAC, r.HostMAC()) { // setting it empties the neighbour table
		if err := s.host.SetMAC(veth, r.HostMAC()); err != nil {
			return err
		}
	}
	for _, addr := range r.hostAddrs() {
		if err := s.addHostAddr(veth, addr); err != nil {
			return err
		}
	}
	if err := s.tuneAdopted(r); err != nil {
		return err
	}
	if err := s.shape(r, veth); err != nil {
		return err
	}
	// The node cannot ask for the pod's MAC yet, since the bridge would get the answer.
	if err := r.introduce(int(veth.Index), netlink.NUD_PERMANENT); err != nil {
		return err
	}
	for _, addr := range r.Addrs {
		if err := s.host.Route(rtnl.Replace, hostRoute(veth, addr)); err != nil {
			return err
		}
	}
	return nil
}

// tuneAdopted makes the node answer ARP for the whole range, which the pod takes to be on its link.
func (s *session) tuneAdopted(r *Record) error {
	if !slices.ContainsFunc(r.Addrs, netip.Addr.Is4) {
		return nil
	}
	for _, setting := range [][3]string{
		{"ipv4/conf", "forwarding", "1"}, {"ipv4/neigh", "proxy_delay", "0"}, {"ipv4/conf", "proxy_arp", "1"},
	} {
		if err := setSysctl(setting[2], s.SysctlDir, setting[0], r.HostLink, setting[1]); err != nil {
			return err
		}
	}
	if !r.needsLocalnet() {
		return nil
	}
	return s.allowLocalnet(r)
}

// spareSolicitations keeps an adopted pod's neighbour solicitations out of its shaper. What comes back from
// there is not shown to the rule that answers them.
func spareSolicitations(veth int) error {
	attrs := netlink.FilterAttrs{
		LinkIndex: veth, Parent: netlink.HANDLE_MIN_INGRESS, Priority: owned.Protocol - 1, Protocol: unix.ETH_P_IPV6,
	}
	_ = netlink.FilterDel(&netlink.U32{FilterAttrs: attrs}) // an earlier run's
	return netlink.FilterAdd(&netlink.U32{FilterAttrs: attrs, ClassId: 1, Sel: &netlink.TcU32Sel{
		Flags: netlink.TC_U32_TERMINAL,
		Keys: []netlink.TcU32Key{
			{Off: 4, Mask: 0xffffff00, Val: 32<<16 | unix.IPPROTO_ICMPV6<<8}, // the length, and the next header
			{Off: 40, Mask: 0xff000000, Val: 135 << 24},                      // the type
		},
	}})
}

// introduce gives the node its neighbour entries for an adopted pod.
func (r *Record) introduce(veth, state int) error {
	mac, _ := net.ParseMAC(r.Origin.PodMAC)
	if mac == nil {
		return nil
	}
	for _, addr := range r.Addrs {
		err := netlink.NeighSet(&netlink.Neigh{LinkIndex: veth, IP: addr.AsSlice(), HardwareAddr: mac, State: state})
		if err != nil {
			return err
		}
	}
	return nil
}

// LeaveBridge is the last step, after Adopt.
func (pod Adoptee) LeaveBridge(veth netlink.Link) error {
	if err := netlink.LinkSetNoMaster(veth); err != nil {
		return err
	}
	return new(recordOf(pod.Lease)).introduce(veth.Attrs().Index, netlink.NUD_REACHABLE)
}

// IsAdopted reports whether another plugin started a pod, so that the runtime has no result of Podway's for it.
func (s *Store) IsAdopted(owner ipam.Owner) bool {
	leases, err := s.leases(owner.Network)
	if err != nil {
		return false
	}
	lease, err := leases.Get(owner.Key())
	return err == nil && lease.Detail.Origin != nil
}

// Settled returns the attachments once no ADD is running, or fails after a while.
func (s *Store) Settled(patience time.Duration) (records []Record, err error) {
	settled, err := poll(patience, func() (bool, error) {
		records, err = s.List()
		return !slices.ContainsFunc(records, func(r Record) bool { return r.Adding }), err
	})
	if err == nil && !settled {
		err = errors.New("a pod is still being added")
	}
	return records, err
}
