package egress

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

const (
	// sourcePorts is how many connections of one protocol an address can have to one destination and port.
	sourcePorts = 65535 - 1023
	// shortOfPorts is where the problem begins. The kernel tries only so many ports, and so fails before all are used.
	shortOfPorts = sourcePorts * 3 / 4
	// A holder looks for outdated connections every lookEvery, and counts its ports every countEvery.
	lookEvery  = time.Second
	countEvery = 10 * time.Second
)

// flowTable is conntrack, opened when it is first needed and again after an error.
type flowTable struct{ table *conntrack.Table }

// delete calls match for every connection.
func (t *flowTable) delete(match func(conntrack.Flow) bool) (err error) {
	if t.table == nil {
		if t.table, err = conntrack.Open(); err != nil {
			return err
		}
	}
	if err = t.table.Delete(match); err != nil {
		t.table.Close()
		t.table = nil
	}
	return err
}

// outdates reports whether a connection was made for another way out than its pod has now. It would go on with its
// old source on the fast path, or be dropped for as long as it sends.
func (w wanted) outdates(flow conntrack.Flow) bool {
	pod, source := flow.Original.Source.Addr(), flow.Reply.Dest.Addr()
	if flow.Mark&owned.ConnMarkRelayed != 0 {
		return w.Topology == nil || !w.holds(source)
	}
	leaves := flow.Mark&owned.ConnMarkEgress != 0
	way, annotated := w.ways[pod]
	switch {
	case !annotated:
		return leaves
	case w.IsInside(flow.Reply.Source.Addr()) || flow.Mark == owned.ConnMarkEnded:
		return false
	case w.holds(way.address):
		return !leaves || source != way.address
	}
	return !leaves || source != pod
}

// portUse is the busiest destination of an address.
type portUse struct {
	to    netip.AddrPort
	ports int
}

// flowsPart looks after the connections that this node translates as a holder.
type flowsPart struct {
	*Feature
	// use has an entry for each address that this node holds.
	use     wake.Value[map[netip.Addr]portUse]
	flows   flowTable
	reader  *nft.Reader
	counted time.Time
}

func (p *flowsPart) Sync(context.Context, bool) (result reconcile.Result, err error) {
	var held []netip.Addr
	if holders := p.holders.Get(); holders != nil {
		held = holders.of(p.Node.NodeName)
	}
	if len(held) == 0 {
		p.use.Set(new(map[netip.Addr]portUse))
		return result, nil
	}
	result.Again = lookEvery
	stale, err := p.readOutdated()
	if err != nil {
		return result, err
	}
	if len(stale) > 0 || time.Since(p.counted) >= countEvery {
		err = p.walk(held, stale)
	}
	use := *p.use.Get()
	for _, a := range slices.SortedFunc(maps.Keys(use), netip.Addr.Compare) {
		if use[a].ports >= shortOfPorts {
			result.Problems = append(result.Problems, problem.New(PortsShort,
				"the egress address %s uses over %d of its %d source ports toward %s, and new connections there will "+
					"soon fail; have the clients reuse their connections, or give some namespaces another address",
				a, shortOfPorts, sourcePorts, use[a].to))
		}
	}
	return result, err
}

func (p *flowsPart) readOutdated() (sources map[netip.AddrPort]bool, err error) {
	if p.reader == nil {
		if p.reader, err = nft.OpenReader(); err != nil {
			return nil, err
		}
	}
	sources = map[netip.AddrPort]bool{}
	for _, f := range nft.Families {
		elements, err := p.reader.Elements(nft.Inet(owned.EgressTable), outdated.of(f))
		if err != nil {
			return nil, fmt.Errorf("reading the set %s: %w", outdated.of(f), err)
		}
		for _, e := range elements {
			key, size := []byte(e.Key), int(f.Source().Size)
			if len(key) > size+1 {
				addr, _ := netip.AddrFromSlice(key[:size])
				sources[netip.AddrPortFrom(addr, binary.BigEndian.Uint16(key[size:]))] = true
			}
		}
	}
	return sources, nil
}

// walk ends the relayed connections that have one of the stale sources, and counts the ports of all.
func (p *flowsPart) walk(held []netip.Addr, stale map[netip.AddrPort]bool) error {
	type destination struct {
		from     netip.Addr
		to       netip.AddrPort
		protocol uint8
	}
	counts, use := map[destination]int{}, map[netip.Addr]portUse{}
	for _, a := range held {
		use[a] = portUse{}
	}
	err := p.flows.delete(func(flow conntrack.Flow) bool {
		d := destination{flow.Reply.Dest.Addr(), flow.Reply.Source, flow.Protocol}
		if busiest, isHeld := use[d.from]; isHeld {
			counts[d]++
			if counts[d] > busiest.ports {
				use[d.from] = portUse{d.to, counts[d]}
			}
		}
		return flow.Mark&owned.ConnMarkRelayed != 0 && stale[flow.Reply.Dest]
	})
	if err == nil {
		p.use.Set(&use)
		p.counted = time.Now()
	}
	return err
}
