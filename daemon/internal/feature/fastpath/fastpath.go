// Package fastpath shortens flows that netfilter has accepted, with eBPF
// programs on the pods' veths, the uplink and the tunnel. It touches those
// programs, the table owned.FastPathTable, owned.FastPathSysctls and the conntrack
// entries of flows that it carried, all in the network namespace of the calling thread.
package fastpath

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// Desired names the links between which flows may be shortened.
type Desired struct {
	// Uplink and Tunnel are empty if pod traffic must not use them, as with encryption.
	Uplink, Tunnel string
	// TunnelPort is the UDP port whose packets the firewall judges one by one.
	TunnelPort uint16
	Pods       []Pod
	// DirectRanges are the peers' pod ranges that are routed over the uplink.
	DirectRanges []netip.Prefix
	// Own is this node's end of the tunnel, and Peers are the ends of those that it reaches through the tunnel.
	Own   TunnelEnd
	Peers []TunnelEnd
	// EgressTunnel is empty unless some namespace has an egress address.
	EgressTunnel string
	// Held are the egress addresses that this node holds, each with the MAC that asks for it.
	Held map[netip.Addr]MAC
}

// Pod is the host end of a veth, and the addresses that may send from behind it.
type Pod struct {
	Veth  string
	Addrs []netip.Addr
}

// State says whether the fast path runs.
type State string

// The states.
const (
	On          State = "on"
	Off         State = "off"
	Unsupported State = "unsupported"
)

// Status is the outcome of Apply.
type Status struct {
	State State
	// Reason says why it is unsupported, or which links it has to leave out.
	Reason string
	// Pods counts the pods that it serves.
	Pods int
	// Wrote says that the table had to be written.
	Wrote bool
}

// Path is the fast path of one node. It is not safe for concurrent use.
type Path struct {
	// tally is the map in which the programs count flows, or nil.
	tally *ebpf.Map
	// servesEgress says that the programs are loaded with what egress addresses need.
	servesEgress bool

	sysctlDir string
	table     *nft.Writer
	netlink   *netlink.Handle

	programs    *loaded
	proof       proof
	unsupported string
	// occupied holds the links that may have a program. It is nil until all have been searched.
	occupied map[int]bool
	// routeMTUs is kept between passes, since there is a route for every peer.
	routeMTUs   map[int]int
	routesKnown atomic.Bool
}

// newPath returns a fast path that has not touched the kernel yet. sysctlDir is
// where the node's /proc/sys/net can be written.
func newPath(sysctlDir string) *Path {
	return &Path{sysctlDir: sysctlDir, table: nft.NewWriter(owned.FastPathTable)}
}

// Forget makes the next Apply read the nftables table and the routes, which another program may have changed.
func (p *Path) Forget() {
	p.table.Forget()
	p.routesKnown.Store(false)
}

// Apply makes the kernel's state equal to want. It is no error that the kernel
// cannot run the fast path: the status then says why, and nothing is left behind.
func (p *Path) Apply(want Desired) (Status, error) {
	if p.programs == nil && p.unsupported == "" {
		if err := p.load(want); err != nil {
			return Status{State: Off}, fmt.Errorf("loading the eBPF programs: %w", err)
		}
	}
	if p.unsupported != "" {
		return Status{State: Unsupported, Reason: p.unsupported}, p.Remove()
	}
	return p.apply(want)
}

// load sets either programs or unsupported, unless it meets an error that may pass.
func (p *Path) load(want Desired) error {
	p.unsupported = obstacle()
	if p.unsupported != "" {
		return nil
	}
	// The table makes the kernel load conntrack, which the programs call. An error here recurs in apply.
	_, _ = p.table.Apply(grants(want))
	programs, err := load(p.tally, p.servesEgress)
	if err == nil {
		p.programs = programs
		return nil
	}
	p.unsupported = explain(err)
	if p.unsupported != "" {
		return nil
	}
	return err
}

func (p *Path) apply(want Desired) (Status, error) {
	off := Status{State: Off}
	if err := p.open(); err != nil {
		return off, err
	}
	routesKnown := p.routesKnown.Swap(true)
	if !routesKnown {
		mtus, err := unlockedMTUs(p.netlink)
		if err != nil {
			p.routesKnown.Store(false)
			return off, fmt.Errorf("listing routes: %w", err)
		}
		p.routeMTUs = mtus
	}
	found, err := survey(p.netlink, want, p.routeMTUs)
	if err != nil {
		return off, err
	}
	if err := p.programs.configure(want, found); err != nil {
		return off, err
	}
	node := p.programs.node
	places := map[int]program{found.uplink: node, found.tunnel: node, found.egressTunnel: node}
	delete(places, 0)
	for _, index := range found.veths {
		places[index] = p.programs.pod
	}
	wrote, err := p.table.Apply(grants(want))
	status := Status{State: On, Wrote: wrote, Reason: strings.Join(found.skipped, "; "), Pods: found.pods}
	return status, errors.Join(err, p.relaxConntrack(), p.place(places, found.slots), p.serveTunnel(want, found))
}

func (p *Path) open() (err error) {
	if p.netlink == nil {
		p.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	}
	return err
}

// place attaches programs to links, and takes Podway's off all others.
func (p *Path) place(places map[int]program, slots map[int]slot) error {
	if p.occupied == nil {
		all, err := nlsock.Retry(p.netlink.LinkList)
		if err != nil {
			return fmt.Errorf("listing links: %w", err)
		}
		p.occupied = map[int]bool{}
		for _, l := range all {
			p.occupied[l.Attrs().Index] = true
		}
	}
	for index := range places {
		p.occupied[index] = true
	}
	var errs []error
	for index := range p.occupied {
		want, stays := places[index]
		err := p.setProgram(index, slots[index], want)
		errs = append(errs, err)
		if err == nil && !stays {
			delete(p.occupied, index)
		}
	}
	return errors.Join(errs...)
}

// Remove takes away the table and the programs, whichever daemon left them.
// Flows that the fast path carried go on along the normal path.
func (p *Path) Remove() error {
	if why := obstacle(); why != "" {
		// The table shows that a daemon which could attach programs has run since the node started.
		if exists, err := p.table.Exists(); !exists {
			return err
		}
		_, err := p.table.Apply(nft.Table{})
		return errors.Join(err, fmt.Errorf("the fast path takes no new flow, but its programs are still attached, as "+
			"%s: run podwayd once with it and --fast-path=false, or reboot the node", why))
	}
	if err := p.open(); err != nil {
		return err
	}
	slots, _, err := readQdiscs(p.netlink)
	if err != nil {
		return err
	}
	if err := p.place(nil, slots); err != nil {
		return err
	}
	if exists, err := p.table.Exists(); !exists {
		return err
	}
	renewErr := p.renewCarried()
	_, err = p.table.Delete()
	// With no program to end these entries, a new connection on the same ports would pass as established.
	return errors.Join(renewErr, err, forgetClosed())
}

// Close releases what the process holds, and leaves the fast path running.
func (p *Path) Close() {
	p.table.Close()
	p.proof.close()
	if p.programs != nil {
		p.programs.close()
	}
	if p.netlink != nil {
		p.netlink.Close()
	}
	p.programs, p.netlink, p.occupied = nil, nil, nil
}
