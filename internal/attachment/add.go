package attachment

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/ipam"
)

// ErrExists is the cause when ADD names an interface that is already there.
var ErrExists = errors.New("already exists")

var errRouted = errors.New("the node already has a route to it")

// Request is an ADD.
type Request struct {
	Owner  ipam.Owner
	Netns  string
	Pod    netconf.Pod
	Config *netconf.Config
	// Delegate, if set, chooses the addresses in place of the config's pools.
	Delegate func() (Assignment, error)
	// Gate is called once the record and the link exist, and before any route does.
	Gate func(*Record) error
}

// Assignment is the addresses of a pod, each with its subnet and gateway.
type Assignment struct {
	Addrs    []netip.Addr
	Subnets  []netip.Prefix
	Gateways []netip.Addr
	Routes   []netconf.Route
}

// Add attaches a pod, and returns its record and routes once packets pass.
// After an error nothing of the new attachment remains. The whole process must
// be in the node's namespace.
func (s *Store) Add(req Request) (*Record, []netconf.Route, error) {
	leases, err := s.leases(req.Owner.Network)
	if err != nil {
		return nil, nil, err
	}
	pod, err := openNamespace(req.Netns)
	if err != nil {
		return nil, nil, err
	}
	defer pod.close()
	session, err := s.begin()
	if err != nil {
		return nil, nil, err
	}
	defer session.end()
	session.own = req.Owner.Key()
	if err := session.locks.lockForAdd(session.own); err != nil {
		return nil, nil, err
	}
	a := &adder{session: session, Request: req, leases: leases, pod: pod}
	if err := a.removeLeftovers(); err != nil {
		return nil, nil, err
	}
	r, routes, err := a.attempt()
	if !errors.Is(err, errRouted) || req.Delegate != nil {
		return r, routes, err
	}
	// The store does not know a running pod: it is damaged, or another network has the same range.
	routed, listErr := a.podRoutes()
	a.avoid = slices.Concat(slices.Collect(maps.Values(routed))...)
	if listErr != nil || !slices.Contains(a.avoid, a.refused) {
		return nil, nil, err
	}
	return a.attempt()
}

type adder struct {
	*session
	Request
	leases *ipam.Store[Detail]
	pod    *namespace

	avoid   []netip.Addr
	refused netip.Addr
}

// removeLeftovers refuses to touch a live attachment, and removes the remains of a dead one.
func (a *adder) removeLeftovers() error {
	link, err := a.host.FindLink(hostLink(a.own))
	if err != nil {
		return err
	}
	if link != nil {
		routes, err := a.podRoutes()
		if err != nil {
			return err
		}
		if finished(link, routes) {
			return fmt.Errorf("%s %w: call DEL first, or choose another CNI_CONTAINERID or CNI_IFNAME",
				a.Owner, ErrExists)
		}
	}
	_, leaseErr := a.leases.Get(a.own)
	if link != nil || !errors.Is(leaseErr, fs.ErrNotExist) {
		if err := a.remove(a.Owner.Network, a.own, a.pod); err != nil {
			return err
		}
	}
	taken, err := a.pod.FindLink(a.Owner.IfName)
	if err != nil {
		return err
	}
	if taken != nil {
		return fmt.Errorf("CNI_IFNAME %q %w in %s", a.Owner.IfName, ErrExists, a.Netns)
	}
	if !a.leases.Exists() {
		_, err = a.repairStore()
	}
	return err
}

func (a *adder) attempt() (*Record, []netconf.Route, error) {
	r, assigned, err := a.lease()
	if err != nil {
		return nil, nil, err
	}
	routes := podRoutesFor(r, assigned.Subnets, assigned.Routes,
		slices.Concat(a.Config.ServiceCIDRs, a.Config.ClusterCIDRs))
	if err := a.connect(r, routes); err != nil {
		undoErr := a.remove(r.Network, a.own, a.pod)
		return nil, nil, errors.Join(err, undoErr)
	}
	return r, routes, nil
}

func (a *adder) connect(r *Record, routes []netconf.Route) error {
	veth, peer, err := a.createLinks(r)
	if err != nil {
		return err
	}
	if err := a.shape(r, veth); err != nil {
		return err
	}
	if err := a.Gate(r); err != nil {
		return err
	}
	if err := a.pod.addRoutes(peer, r, routes); err != nil {
		return err
	}
	if err := a.applyRules(r); err != nil {
		return err
	}
	if err := a.forward(r.Addrs); err != nil {
		return err
	}
	if err := a.tuneHostLink(r, routes); err != nil {
		return err
	}
	for _, addr := range r.Addrs {
		err := a.host.Route(rtnl.Create, hostRoute(veth, addr))
		if errors.Is(err, unix.EEXIST) {
			a.refused = addr
			return fmt.Errorf("giving %s to the pod: %w", addr, errRouted)
		}
		if err != nil {
			return fmt.Errorf("adding the node's route to %s: %w", addr, err)
		}
	}
	if err := a.host.SetAlias(veth, r.alias()); err != nil {
		return fmt.Errorf("setting the alias of %s: %w", r.HostLink, err)
	}
	if err := awaitReady(a.host, veth, r.hostAddrs()); err != nil {
		return err
	}
	if err := awaitReady(a.pod.Conn, peer, r.Addrs); err != nil {
		return err
	}
	return a.claimFlows(r)
}

// createLinks makes the veth, with both ends up and addressed.
func (a *adder) createLinks(r *Record) (veth, peer *rtnl.Link, err error) {
	veth, err = a.createVeth(r, a.pod, a.Config.MTU)
	if err != nil {
		return nil, nil, err
	}
	peer = &rtnl.Link{Index: veth.Peer, Name: r.IfName}
	if veth.Peer == 0 { // CNI_NETNS_OVERRIDE put both ends in one namespace
		if peer, err = a.pod.Link(r.IfName); err != nil {
			return nil, nil, err
		}
	}
	_ = a.pod.SkipLinkLocal(peer)
	a.prepareFastPath(r, veth)
	if slices.ContainsFunc(r.Addrs, netip.Addr.Is4) {
		if err := a.pod.answerARP(r.IfName); err != nil {
			return nil, nil, fmt.Errorf("making the pod answer ARP: %w", err)
		}
	}
	if err := a.pod.SetUp(peer); err != nil {
		return nil, nil, fmt.Errorf("raising %s in the pod: %w", r.IfName, err)
	}
	if err := a.host.SetUp(veth); err != nil {
		return nil, nil, fmt.Errorf("raising %s: %w", r.HostLink, err)
	}
	for _, addr := range r.hostAddrs() {
		if err := a.addHostAddr(veth, addr); err != nil {
			return nil, nil, err
		}
	}
	for _, addr := range r.Addrs {
		if err := addAddr(a.pod.Conn, peer, addr, func() error { return a.pod.enableIPv6(r.IfName) }); err != nil {
			return nil, nil, err
		}
	}
	return veth, peer, nil
}

// applyRules puts the source check and the pod's hostPorts in force.
func (a *adder) applyRules(r *Record) error {
	if len(r.HostPorts) == 0 && tableExists() {
		return nil
	}
	if _, err := a.syncTable(); err != nil {
		return err
	}
	if !r.needsLocalnet() {
		return nil
	}
	return a.allowLocalnet(r)
}
