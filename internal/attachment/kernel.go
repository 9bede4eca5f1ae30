package attachment

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/nldump"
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
		return nldump.Retry(func() ([]netlink.Qdisc, error) { return s.host.QdiscList(nil) })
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
	all, err := nldump.Retry(listLinks)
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

// listLinks fills in only the fields that this package uses. The library's list
// decodes everything, which was a quarter of the cost of Repair.
func listLinks() (links []netlink.Link, err error) {
	req := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
	req.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	req.AddData(nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(skipStatistics)))
	err = req.ExecuteIter(unix.NETLINK_ROUTE, unix.RTM_NEWLINK, func(data []byte) bool {
		header := nl.DeserializeIfInfomsg(data)
		data = data[header.Len():]
		link := &netlink.GenericLink{LinkType: unix.ByteSliceToString(nested(data, unix.IFLA_LINKINFO, unix.IFLA_INFO_KIND))}
		link.Index, link.RawFlags = int(header.Index), header.Flags
		link.Name = unix.ByteSliceToString(nested(data, unix.IFLA_IFNAME))
		link.Alias = unix.ByteSliceToString(nested(data, unix.IFLA_IFALIAS))
		link.HardwareAddr = bytes.Clone(nested(data, unix.IFLA_ADDRESS))
		if mtu := nested(data, unix.IFLA_MTU); len(mtu) == 4 {
			link.MTU = int(binary.NativeEndian.Uint32(mtu))
		}
		links = append(links, link)
		return true
	})
	return links, err
}

// skipStatistics is the kernel's RTEXT_FILTER_SKIP_STATS.
const skipStatistics = 1 << 3

func isUp(link netlink.Link) bool { return link.Attrs().RawFlags&unix.IFF_UP != 0 }

// finished says whether ADD got past the gate on this link. It adds the routes
// and then the alias, and either is proof if the other was damaged.
func finished(link netlink.Link, routes map[int][]netip.Addr) bool {
	return link != nil && (strings.HasPrefix(link.Attrs().Alias, aliasMark) || len(routes[link.Attrs().Index]) > 0)
}
