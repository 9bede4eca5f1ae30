package attachment

import (
	"net/netip"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/owned"
)

// kernel is what the node's kernel held of all attachments at one time.
type kernel struct {
	links         map[string]*rtnl.Link
	addrs, routes map[int32][]netip.Addr
	qdiscs        func() ([]netlink.Qdisc, error)
}

func (s *session) readKernel() (k *kernel, err error) {
	k = &kernel{qdiscs: sync.OnceValues(func() ([]netlink.Qdisc, error) {
		return nlsock.Retry(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(nil) })
	})}
	k.links, err = s.readLinks()
	if err != nil || len(k.links) == 0 {
		return k, err
	}
	if k.addrs, err = s.host.Addrs(); err != nil {
		return nil, err
	}
	k.routes, err = s.podRoutes()
	return k, err
}

// readLinks returns the veths and shapers, by the names that they should have.
func (s *session) readLinks() (map[string]*rtnl.Link, error) {
	all, err := s.host.Links()
	if err != nil {
		return nil, err
	}
	links := map[string]*rtnl.Link{}
	for _, link := range all {
		name := link.Name
		if strings.HasPrefix(name, owned.PodLinkPrefix) && link.Kind == "veth" ||
			strings.HasPrefix(name, owned.ShaperPrefix) && link.Kind == "ifb" {
			links[name] = link
		} else if r, ok := parseAlias(link.Alias); ok && links[r.HostLink] == nil {
			links[r.HostLink] = link
		}
	}
	return links, nil
}

// finished says whether ADD got past the gate on this link. It adds the routes
// and then the alias, and either is proof if the other was damaged.
func finished(link *rtnl.Link, routes map[int32][]netip.Addr) bool {
	return link != nil && (strings.HasPrefix(link.Alias, aliasMark) || len(routes[link.Index]) > 0)
}
