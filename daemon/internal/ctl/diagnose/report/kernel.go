package report

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// fields writes a line of "name value" pairs, less those whose value is unset.
func fields(w io.Writer, head string, pairs ...any) {
	for pair := range slices.Chunk(pairs, 2) {
		if value := fmt.Sprint(pair[1]); !slices.Contains([]string{"", "0", "-1", "<nil>"}, value) {
			head += fmt.Sprint(" ", pair[0], " ", value)
		}
	}
	fmt.Fprintln(w, head)
}

func linkNames() map[int]string {
	names := map[int]string{}
	all, _ := nlsock.Retry(netlink.LinkList) // links.txt has the error
	for _, link := range all {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	return names
}

func links(w io.Writer) error {
	all, err := nlsock.Retry(netlink.LinkList)
	addrs, addrErr := nlsock.Retry(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	for _, link := range all {
		a := link.Attrs()
		fields(w, fmt.Sprint(a.Index, ": ", a.Name), "type", link.Type(), "mtu", a.MTU, "state", a.OperState, "flags",
			a.Flags, "mac", a.HardwareAddr, "master", a.MasterIndex)
		if tunnel, ok := link.(*netlink.Vxlan); ok {
			fields(w, "    vxlan", "id", tunnel.VxlanId, "local", tunnel.SrcAddr, "dstport", tunnel.Port)
		}
		if s := a.Statistics; s != nil {
			fields(w, "    packets", "rx", s.RxPackets, "rx-errors", s.RxErrors, "rx-dropped", s.RxDropped, "tx",
				s.TxPackets, "tx-errors", s.TxErrors, "tx-dropped", s.TxDropped)
		}
		for _, addr := range addrs {
			if addr.LinkIndex == a.Index {
				fmt.Fprintln(w, "    address", addr.IPNet)
			}
		}
	}
	return errors.Join(err, addrErr)
}

// routes has all of Podway's, and the first of the others, since a router may have a million.
func routes(w io.Writer) error {
	const mostForeign = 5000
	names, foreign := linkNames(), 0
	kinds := map[int]string{
		unix.RTN_LOCAL: "local ", unix.RTN_BROADCAST: "broadcast ", unix.RTN_ANYCAST: "anycast ",
		unix.RTN_MULTICAST: "multicast ",
		unix.RTN_BLACKHOLE: "blackhole ", unix.RTN_UNREACHABLE: "unreachable ", unix.RTN_PROHIBIT: "prohibit ",
		unix.RTN_THROW: "throw ",
	}
	err := netlink.RouteListFilteredIter(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE,
		func(r netlink.Route) bool {
			if r.Protocol != owned.Protocol {
				if foreign++; foreign > mostForeign {
					return true
				}
			}
			fields(w, fmt.Sprint(kinds[r.Type], r.Dst), "via", r.Gw, "dev", names[r.LinkIndex], "table", r.Table,
				"proto",
				int(r.Protocol),
				"src", r.Src, "metric", r.Priority, "mtu", r.MTU, "nexthops", len(r.MultiPath))
			return true
		})
	if foreign > mostForeign {
		fmt.Fprintln(w, "and", foreign-mostForeign, "more that are not Podway's")
	}
	return err
}

func rules(w io.Writer) (err error) {
	for i, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		all, listErr := nlsock.Retry(func() ([]netlink.Rule, error) { return netlink.RuleList(family) })
		err = errors.Join(err, listErr)
		for _, r := range all {
			head, mark := fmt.Sprintf("IPv%d %d:", 4+2*i, max(r.Priority, 0)), ""
			if r.Invert {
				head += " not"
			}
			if r.Mask != nil {
				mark = fmt.Sprintf("%#x/%#x", r.Mark, *r.Mask)
			}
			fields(w, head, "from", r.Src, "to", r.Dst, "fwmark", mark, "iif", r.IifName, "oif", r.OifName, "ipproto",
				r.IPProto, "dport", r.Dport,
				"lookup", r.Table, "suppress_prefixlength", r.SuppressPrefixlen, "proto", r.Protocol)
		}
	}
	return err
}

func neighbours(w io.Writer) (err error) {
	names := linkNames()
	for _, family := range []int{netlink.FAMILY_ALL, unix.AF_BRIDGE} {
		all, listErr := nlsock.Retry(func() ([]netlink.Neigh, error) { return netlink.NeighList(0, family) })
		err = errors.Join(err, listErr)
		for _, n := range all {
			if head := n.IP.String(); n.IP != nil && !n.IP.IsMulticast() {
				if family == unix.AF_BRIDGE {
					head = "fdb " + head
				}
				fields(w, head, "dev", names[n.LinkIndex], "lladdr", n.HardwareAddr, "state",
					fmt.Sprintf("%#x", n.State))
			}
		}
	}
	return err
}

// sysctls names each one, since others in the same folders are keys.
func sysctls(w io.Writer) (err error) {
	for _, pattern := range append(owned.FastPathSysctls(),
		"ipv4/ip_forward", "ipv[46]/conf/*/forwarding", "ipv4/conf/*/rp_filter", "ipv4/conf/all/src_valid_mark",
		"ipv6/conf/*/accept_ra",
		"ipv6/conf/*/disable_ipv6", "ipv[46]/neigh/default/gc_thresh[23]", "netfilter/nf_conntrack_count",
		"netfilter/nf_conntrack_max") {
		const dir = "/proc/sys/net/"
		paths, _ := filepath.Glob(dir + pattern)
		for _, path := range paths {
			fmt.Fprint(w, strings.TrimPrefix(path, dir), " = ")
			err = errors.Join(err, copyFile(w, path))
		}
	}
	return err
}
