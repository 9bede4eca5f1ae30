package attachment

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/podway/podway/internal/netconf"
)

// A new namespace copies the host's sysctls, and a new link the defaults of its
// namespace. This file overrides those that would leave a pod without a network.

// enableIPv6 is for namespaces that start with IPv6 off. The pod reaches its
// own address through lo.
func (n *namespace) enableIPv6(link string) error {
	return n.inside(func() error {
		if err := setSysctl("0", procSysNet, "ipv6/conf/lo/disable_ipv6"); err != nil {
			return err
		}
		return setSysctl("0", procSysNet, "ipv6/conf", link, "disable_ipv6")
	})
}

// answerARP makes a link of the pod answer the node. With arp_ignore=2 it would
// answer only its own subnet, which is a /32, and with 8 nobody.
func (n *namespace) answerARP(link string) error {
	const conf = procSysNet + "/ipv4/conf"
	level := func(name string) int {
		value, _ := strconv.Atoi(readSysctl(conf, name, "arp_ignore"))
		return value
	}
	set := func(name string, value int) error { return setSysctl(strconv.Itoa(value), conf, name, "arp_ignore") }
	return n.inside(func() error {
		// The kernel goes by the higher of the two.
		all := level("all")
		if inForce := max(all, level(link)); inForce != 2 && inForce != 8 {
			return nil
		}
		// The pod's other links, and those to come, keep what is in force for them.
		others, err := os.ReadDir(conf)
		if err != nil {
			return err
		}
		for _, other := range others {
			if level(other.Name()) >= all {
				continue
			}
			if err := set(other.Name(), all); err != nil {
				return err
			}
		}
		// 1 answers for the link's own addresses, which is all that the node asks.
		if err := set("all", min(all, 1)); err != nil {
			return err
		}
		return set(link, 1)
	})
}

// tuneHostLink makes the node's end forward, whatever the default for new links
// is, and answer for the destinations that the pod takes to be on its link.
func (s *session) tuneHostLink(r *Record, routes []netconf.Route) error {
	if !slices.ContainsFunc(r.Addrs, netip.Addr.Is4) {
		return nil
	}
	conf := filepath.Join(s.SysctlDir, "ipv4/conf", r.HostLink)
	if !sysctlIs("1", conf, "forwarding") {
		if err := setSysctl("1", conf, "forwarding"); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(routes, netconf.Route.OnLink) {
		return nil
	}
	if err := setSysctl("0", s.SysctlDir, "ipv4/neigh", r.HostLink, "proxy_delay"); err != nil {
		return err
	}
	return setSysctl("1", conf, "proxy_arp")
}
