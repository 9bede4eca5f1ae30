package enforce

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/conntrack"
)

// Established connections pass without a look at the policies. So when an
// address changes hands, its conntrack entries must go, or the new owner could
// carry on where the old one stopped. localFlows sees to this node's addresses,
// and remoteFlows to those of other nodes.

type addrSet map[netip.Addr]bool

// touches reports whether a flow has one of the addresses, before or after NAT.
func (s addrSet) touches(flow conntrack.Flow) bool {
	for _, addr := range flow.Addrs() {
		if s[addr] {
			return true
		}
	}
	return false
}

func (s addrSet) hasBackendOf(translations []policy.Translation) bool {
	return slices.ContainsFunc(translations, func(t policy.Translation) bool { return s[t.To.Addr()] })
}

// flowTable keeps the conntrack table open from one use to the next.
type flowTable struct{ table *conntrack.Table }

// each calls visit for every flow.
func (t *flowTable) each(visit func(conntrack.Flow)) error {
	return t.use(func() error { return t.table.Each(visit) })
}

func (t *flowTable) delete(match func(conntrack.Flow) bool) error {
	return t.use(func() error { return t.table.Delete(match) })
}

func (t *flowTable) use(action func() error) (err error) {
	if t.table == nil {
		t.table, err = conntrack.Open()
		if err != nil {
			return err
		}
	}
	err = action()
	if err != nil {
		t.table.Close()
		t.table = nil
	}
	return err
}
