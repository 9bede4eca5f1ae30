package enforce

import (
	"net/netip"
	"slices"
	"sync"

	ct "github.com/podway/podway/internal/kernel/conntrack"
)

// Established connections pass without a look at the policies. So when an
// address changes hands, its conntrack entries must go, or the new owner could
// carry on where the old one stopped.

type addrSet map[netip.Addr]bool

func (s addrSet) hasAny(addrs []netip.Addr) bool {
	return slices.ContainsFunc(addrs, func(a netip.Addr) bool { return s[a] })
}

// conntrack keeps its table open from one deletion to the next.
type conntrack struct{ table *ct.Table }

// deleteFlows deletes the entries that match, given their addresses before and after NAT.
func (c *conntrack) deleteFlows(match func(addrs []netip.Addr) bool) (err error) {
	if c.table == nil {
		c.table, err = ct.Open()
		if err != nil {
			return err
		}
	}
	var addrs [4]netip.Addr
	err = c.table.Delete(func(flow ct.Flow) bool {
		addrs = flow.Addrs()
		return match(addrs[:])
	})
	if err != nil {
		c.table.Close()
		c.table = nil
	}
	return err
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
