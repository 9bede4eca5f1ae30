package enforce

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// Established connections pass without a look at the policies. So when an
// address changes hands, its conntrack entries must go, or the new owner could
// carry on where the old one stopped.

type addrSet map[netip.Addr]bool

func (s addrSet) hasAny(addrs []netip.Addr) bool {
	return slices.ContainsFunc(addrs, func(a netip.Addr) bool { return s[a] })
}

// conntrack keeps its socket open, since closing a netfilter socket waits for
// the kernel to finish with any nftables transaction.
type conntrack struct{ socket *nl.SocketHandle }

// deleteFlows deletes the entries that match, given their addresses before and
// after NAT. It streams the table, which the library's ConntrackDeleteFilters
// would hold in memory whole, once for each family.
func (c *conntrack) deleteFlows(match func(addrs []netip.Addr) bool) error {
	if c.socket == nil {
		socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_NETFILTER)
		if err != nil {
			return fmt.Errorf("opening conntrack: %w", err)
		}
		_ = socket.SetReceiveTimeout(&nl.SocketTimeoutTv)
		c.socket = &nl.SocketHandle{Socket: socket}
	}
	err := deleteFlows(c.socket, match)
	if err != nil {
		c.socket.Close() // it may hold half a dump
		c.socket = nil
	}
	return err
}

func deleteFlows(socket *nl.SocketHandle, match func(addrs []netip.Addr) bool) error {
	request := func(kind, flags int) *nl.NetlinkRequest {
		r := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|kind, flags)
		r.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: socket}
		return r
	}
	var doomed [][]byte
	var addrs []netip.Addr
	dump := request(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP)
	dump.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_UNSPEC, Version: nl.NFNETLINK_V0})
	err := dump.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(entry []byte) bool {
		if addrs = appendFlowAddrs(addrs[:0], entry[nl.SizeofNfgenmsg:]); match(addrs) {
			doomed = append(doomed, slices.Clone(entry))
		}
		return true
	})
	if err != nil {
		return fmt.Errorf("listing conntrack entries: %w", err)
	}
	for _, entry := range doomed {
		del := request(nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
		del.AddRawData(entry) // its tuple, zone and ID name the one to delete
		if _, err := del.Execute(unix.NETLINK_NETFILTER, 0); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("deleting a conntrack entry: %w", err)
		}
	}
	return nil
}

func appendFlowAddrs(addrs []netip.Addr, entry nlsock.Attributes) []netip.Addr {
	for _, tuple := range [...]uint16{nl.CTA_TUPLE_ORIG, nl.CTA_TUPLE_REPLY} {
		ips := entry.Get(tuple).Get(nl.CTA_TUPLE_IP)
		for _, kind := range [...]uint16{nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST, nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST} {
			if addr := ips.Get(kind).Addr(); addr.IsValid() {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

// eraser deletes all flows of the addresses that ADDs hand out. Callers that
// come while the table is being read share the next reading.
type eraser struct {
	reading   sync.Mutex
	conntrack conntrack

	mu   sync.Mutex
	next *erasure
}

type erasure struct {
	addrs addrSet
	once  sync.Once
	err   error
}

func (e *eraser) erase(addrs []netip.Addr) error {
	e.mu.Lock()
	if e.next == nil {
		e.next = &erasure{addrs: addrSet{}}
	}
	batch := e.next
	for _, addr := range addrs {
		batch.addrs[addr] = true
	}
	e.mu.Unlock()

	batch.once.Do(func() {
		e.reading.Lock()
		defer e.reading.Unlock()
		e.mu.Lock()
		e.next = nil
		e.mu.Unlock()
		batch.err = e.conntrack.deleteFlows(batch.addrs.hasAny)
	})
	return batch.err
}
