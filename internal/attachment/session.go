package attachment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/nlattr"
	"github.com/podway/podway/internal/nldump"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

const netlinkTimeout = 30 * time.Second

// session is one operation on the store and the node's kernel.
type session struct {
	*Store
	host  *netlink.Handle
	locks locks
	// own is the attachment that ADD or DEL has locked throughout.
	own ipam.Key
}

func (s *Store) begin() (*session, error) {
	locks, err := s.openLocks()
	// Where the file cannot be made nobody holds a lock, and DEL must still work.
	if err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
		return nil, err
	}
	host, err := newHandle(netns.None())
	if err != nil {
		locks.close()
		return nil, err
	}
	return &session{Store: s, host: host, locks: locks}, nil
}

func (s *session) end() {
	s.host.Close()
	s.locks.close()
}

func newHandle(ns netns.NsHandle) (*netlink.Handle, error) {
	h, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("opening a netlink socket: %w", err)
	}
	return h, h.SetSocketTimeout(netlinkTimeout)
}

func isGone(err error) bool {
	_, notFound := errors.AsType[netlink.LinkNotFoundError](err)
	return notFound || errors.Is(err, unix.ENODEV)
}

// findLink returns nil for a link that does not exist.
func findLink(h *netlink.Handle, name string) (netlink.Link, error) {
	link, err := h.LinkByName(name)
	if isGone(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("looking up link %s: %w", name, err)
	}
	return link, nil
}

// addrsOf returns the addresses of every link, by its index.
func addrsOf(h *netlink.Handle) (map[int][]netip.Addr, error) {
	list, err := nldump.Retry(func() ([]netlink.Addr, error) { return h.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("listing addresses: %w", err)
	}
	addrs := map[int][]netip.Addr{}
	for _, a := range list {
		addrs[a.LinkIndex] = append(addrs[a.LinkIndex], ips.Addr(a.IP))
	}
	return addrs, nil
}

// podRoutes returns the node's routes to its pods, by the index of their link.
// It skips the thousands of routes to peers without decoding them.
func podRoutes() (map[int][]netip.Addr, error) {
	routes, err := nldump.Retry(func() (map[int][]netip.Addr, error) {
		routes := map[int][]netip.Addr{}
		for family, bits := range map[uint8]uint8{unix.AF_INET: 32, unix.AF_INET6: 128} {
			req := nl.NewNetlinkRequest(unix.RTM_GETROUTE, unix.NLM_F_DUMP)
			req.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: family}})
			err := req.ExecuteIter(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE, func(data []byte) bool {
				m := nl.DeserializeRtMsg(data)
				if m.Family != family || m.Dst_len != bits || m.Protocol != owned.Protocol || m.Table != unix.RT_TABLE_MAIN {
					return true
				}
				data = data[m.Len():]
				if oif := nested(data, unix.RTA_OIF); len(oif) == 4 && nested(data, unix.RTA_GATEWAY) == nil {
					index := int(binary.NativeEndian.Uint32(oif))
					routes[index] = append(routes[index], ips.Addr(nested(data, unix.RTA_DST)))
				}
				return true
			})
			if err != nil {
				return nil, err
			}
		}
		return routes, nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing routes: %w", err)
	}
	return routes, nil
}

// nested follows a path of netlink attributes, and returns nil if it ends early.
func nested(data nlattr.Run, path ...uint16) []byte {
	for _, kind := range path {
		data = data.Get(kind)
	}
	return data
}

// without returns the distinct members of all that are not in some.
func without(all, some []netip.Addr) []netip.Addr {
	var rest []netip.Addr
	for _, a := range all {
		if !slices.Contains(some, a) && !slices.Contains(rest, a) {
			rest = append(rest, a)
		}
	}
	return rest
}
