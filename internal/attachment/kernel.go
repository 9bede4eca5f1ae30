package attachment

import (
	"fmt"
	"net/netip"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/owned"
)

// kernel is what the node's kernel held of all attachments at one time.
type kernel struct {
	links         map[string]netlink.Link
	addrs, routes map[int][]netip.Addr
	qdiscs        func() ([]netlink.Qdisc, error)
}

func (s *session) readKernel() (k *kernel, err error) {
	k = &kernel{qdiscs: sync.OnceValues(func() ([]netlink.Qdisc, error) {
		return dump(func() ([]netlink.Qdisc, error) { return s.host.QdiscList(nil) })
	})}
	if k.links, err = s.readLinks(); err != nil || len(k.links) == 0 {
		return k, err
	}
	if k.addrs, err = addrsOf(s.host); err != nil {
		return nil, err
	}
	k.routes, err = podRoutes()
	return k, err
}

// readLinks returns the veths and shapers, by the names that they should have.
func (s *session) readLinks() (map[string]netlink.Link, error) {
	all, err := dump(s.host.LinkList)
	if err != nil {
		return nil, fmt.Errorf("listing links: %w", err)
	}
	links := map[string]netlink.Link{}
	for _, link := range all {
		name := link.Attrs().Name
		if strings.HasPrefix(name, owned.PodLinkPrefix) && link.Type() == "veth" ||
			strings.HasPrefix(name, owned.ShaperPrefix) && link.Type() == "ifb" {
			links[name] = link
		} else if r, ok := parseAlias(link.Attrs().Alias); ok && links[r.HostLink] == nil {
			links[r.HostLink] = link
		}
	}
	return links, nil
}

// finished says whether ADD got past the gate on this link. It adds the routes
// and then the alias, and either is proof if the other was damaged.
func finished(link netlink.Link, routes map[int][]netip.Addr) bool {
	return link != nil && (link.Attrs().Alias != "" || len(routes[link.Attrs().Index]) > 0)
}
