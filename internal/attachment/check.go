package attachment

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// ErrUnknown is the cause when CHECK names no attachment.
var ErrUnknown = errors.New("is not attached")

// Expected is what the runtime believes of a pod's interface. MAC may be nil.
// The MTU is not compared: the plugin "tuning" changes it without saying so.
type Expected struct {
	MAC    net.HardwareAddr
	Addrs  []netip.Addr
	Routes []netconf.Route
}

// Check compares an attachment, in the pod and on the node, with its record and
// with what is expected. It changes nothing, and its error names every difference.
func (s *Store) Check(owner ipam.Owner, netnsPath string, want Expected) error {
	leases, err := s.leases(owner.Network)
	if err != nil {
		return err
	}
	session, err := s.begin()
	if err != nil {
		return err
	}
	defer session.end()
	if err := session.locks.lock(owner.Key()); err != nil {
		return err
	}
	lease, err := leases.Get(owner.Key())
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s %w", owner, ErrUnknown)
	} else if err != nil {
		return err
	}
	r := recordOf(lease)
	pod, err := openNamespace(netnsPath)
	if err != nil {
		return err
	}
	defer pod.close()
	k, err := session.readKernel()
	if err != nil {
		return err
	}
	veth := k.links[r.HostLink]
	if veth == nil {
		return fmt.Errorf("%s is broken: its link %s is gone", owner, r.HostLink)
	}
	inPod, podErr := pod.differences(&r, veth, want)
	onNode, nodeErr := session.differences(&r, k)
	if err := errors.Join(podErr, nodeErr); err != nil || len(inPod)+len(onNode) == 0 {
		return err
	}
	return fmt.Errorf("%s is broken: %s", owner, strings.Join(append(inPod, onNode...), "; "))
}

func (s *session) differences(r *Record, k *kernel) (found []string, err error) {
	faults, err := s.faults(r, k)
	if err != nil {
		return nil, err
	}
	for _, f := range faults {
		found = append(found, "link "+r.HostLink+": "+f.what)
	}
	if !tableExists() {
		found = append(found, "the source check in table "+owned.PodsTable+" is missing")
	}
	ports, err := readPorts()
	for l, to := range r.ports() {
		if ports[l] != to {
			found = append(found, fmt.Sprintf("hostPort %s/%s does not lead to %s", l.at, l.protocol, to))
		}
	}
	return found, err
}

func (n *namespace) differences(r *Record, veth *rtnl.Link, want Expected) (found []string, err error) {
	link, err := n.FindLink(r.IfName)
	if link == nil {
		return []string{"the pod has no " + r.IfName}, err
	}
	if link.Kind != "veth" || link.Peer != veth.Index {
		return []string{r.IfName + " is not the peer of " + r.HostLink}, nil
	}
	if !link.Up {
		found = append(found, r.IfName+" is down")
	}
	if want.MAC != nil && !bytes.Equal(link.MAC, want.MAC) {
		found = append(found, fmt.Sprintf("%s has MAC %s, not %s", r.IfName, link.MAC, want.MAC))
	}
	addrs, err := n.Addrs()
	if err != nil {
		return nil, err
	}
	for _, addr := range without(slices.Concat(r.Addrs, want.Addrs), addrs[link.Index]) {
		found = append(found, r.IfName+" lacks the address "+addr.String())
	}
	routes, err := n.Routes(func(r rtnl.Route, _ bool) bool { return r.Table != sourceTable(r.Link) })
	for _, route := range want.Routes {
		if !isRouted(route.Dst, routes) && route.Dst != ips.Single(route.Gateway) {
			found = append(found, "the pod lacks its route to "+route.Dst.String())
		}
	}
	return found, err
}

// isRouted takes a route in any table, since the plugin "sbr" moves them. It also takes one that leads elsewhere, or
// two for the halves of the range: a pod may replace its routes, as a VPN does, and CRI-O
// forgets a pod that fails CHECK.
func isRouted(dst netip.Prefix, routes []rtnl.Route) bool {
	halves := map[netip.Prefix]bool{}
	for _, have := range routes {
		if have.Dst == dst {
			return true
		}
		if have.Dst.Bits() == dst.Bits()+1 && dst.Overlaps(have.Dst) {
			halves[have.Dst] = true
		}
	}
	return len(halves) == 2
}
