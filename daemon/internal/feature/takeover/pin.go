package takeover

import (
	"errors"
	"log/slog"
	"net/netip"
	"sync"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// pinner keeps masqueraded connections through a change of their outgoing link. It is safe for concurrent use.
type pinner struct{ mu sync.Mutex }

// beforeReroute lets the routes change even if it fails, since they matter more.
func (p *pinner) beforeReroute(to []netip.Prefix) {
	if err := p.pin(to); err != nil {
		slog.Warn("masqueraded connections may be reset by a change of path", "error", err)
	}
}

// pin serves the connections to some destinations.
func (p *pinner) pin(to []netip.Prefix) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var builder netipx.IPSetBuilder
	for _, prefix := range to {
		builder.AddPrefix(prefix)
	}
	destinations, _ := builder.IPSet() // the prefixes are valid
	match := func(flow conntrack.Flow) bool {
		return flow.SourceTranslated() && destinations.Contains(flow.Reply.Source.Addr())
	}
	table, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	found := false
	err = table.Each(func(flow conntrack.Flow) { found = found || match(flow) })
	if err != nil || !found {
		return err
	}
	hold := nft.NewWriter(owned.PinTable)
	defer hold.Close()
	if _, err := hold.Apply(holdTable()); err != nil {
		return err
	}
	count, pinErr := table.Pin(match)
	slog.Debug("kept masqueraded connections", "count", count)
	_, err = hold.Delete()
	return errors.Join(pinErr, err)
}

// clearAway removes the table that a killed daemon left.
func (p *pinner) clearAway() {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, _ = feature.RemoveTable(owned.PinTable) // it harms only connections that conntrack has lost
}

// holdTable is the table for while entries are made again.
func holdTable() nft.Table {
	rules := []nft.Rule{nft.HoldSegments()}
	return nft.Table{Chains: []nft.Chain{
		{Name: "prerouting", Hook: nft.FilterHook(nft.Prerouting, owned.PriorityPin), Rules: rules},
		{Name: "output", Hook: nft.FilterHook(nft.Output, owned.PriorityPin), Rules: rules},
	}}
}
