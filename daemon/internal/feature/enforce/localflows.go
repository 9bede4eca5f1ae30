package enforce

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/nodestate"
)

// localFlows makes sure that the address which ADD hands out has no flows. Reading
// the conntrack table takes long on a busy node, so as a part it does that ahead
// of time: once to learn which addresses have flows, and then whenever pods have
// gone. A free address gains none, since its route is unreachable. So ADD reads
// the table only for an address that is reused before the part has caught up.
type localFlows struct {
	dataDir string
	runner  *reconcile.Runner

	// reading is held while the table is read, and comes before mu.
	reading sync.Mutex
	flows   flowTable

	mu sync.Mutex
	// used holds the addresses that may have flows. It is nil while ADD does not ask the daemon.
	used map[netip.Addr]*usage
	// surveyed are the ranges whose other addresses have none.
	surveyed []netip.Prefix
	// admissions counts ADDs.
	admissions uint64
	// next is what the waiting ADDs want deleted.
	next *deletion
}

type usage struct {
	// admission is the number of the ADD that last took the address.
	admission uint64
	// held says that a pod of Podway's has the address, and freed that it has
	// gone. With neither, the flows may be those of another network's pod.
	held, freed bool
}

type deletion struct {
	addrs addrSet
	once  sync.Once
	err   error
}

// delete deletes what admit returned. ADDs that come while the table is being read share the next reading.
func (e *localFlows) delete(batch *deletion) error {
	if batch == nil {
		return nil
	}
	batch.once.Do(func() {
		e.reading.Lock()
		defer e.reading.Unlock()
		e.mu.Lock()
		e.next = nil
		e.mu.Unlock()
		batch.err = e.flows.delete(batch.addrs.touches)
	})
	return batch.err
}

// admit notes that the addresses are in use, and returns nil if they have no flows.
func (e *localFlows) admit(addrs []netip.Addr) (batch *deletion) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.admissions++
	for _, addr := range addrs {
		if e.used[addr] != nil || !inAny(e.surveyed, addr) {
			if e.next == nil {
				e.next = &deletion{addrs: addrSet{}}
			}
			batch = e.next
			batch.addrs[addr] = true
		}
		if e.used != nil {
			e.used[addr] = &usage{admission: e.admissions, held: true}
		}
	}
	return batch
}

func inAny(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(addr) })
}

// admitted returns the number of the latest ADD.
func (e *localFlows) admitted() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.admissions
}

// setHeld takes the addresses of the node's pods, as listed after the ADD with the given number.
func (e *localFlows) setHeld(held addrSet, listedAfter uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	due := e.used == nil
	if due {
		e.used = map[netip.Addr]*usage{}
	}
	for addr := range held {
		if u := e.used[addr]; u == nil || !u.held {
			e.used[addr] = &usage{held: true}
		}
	}
	for addr, u := range e.used {
		if u.held && !held[addr] && u.admission <= listedAfter {
			u.held, u.freed, due = false, true, true
		}
	}
	if due {
		e.runner.Wake()
	}
}

// reset forgets all, since pods will now come and go unseen.
func (e *localFlows) reset() {
	e.reading.Lock()
	defer e.reading.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.used, e.surveyed = nil, nil
}

// Sync surveys the node's ranges if they are new, and deletes the flows of freed addresses.
func (e *localFlows) Sync(context.Context, bool) (reconcile.Result, error) {
	e.reading.Lock()
	defer e.reading.Unlock()
	err := e.survey()
	if err == nil {
		err = e.deleteFreed()
	}
	if err != nil {
		return reconcile.Result{}, fmt.Errorf("ending the connections of deleted pods: %w", err)
	}
	return reconcile.Result{}, nil
}

func (e *localFlows) survey() error {
	state, _, _ := nodestate.Read(e.dataDir) // with no ranges, each ADD reads the table
	ranges := state.OpenRanges()
	e.mu.Lock()
	due := e.used != nil && !slices.Equal(e.surveyed, ranges)
	e.mu.Unlock()
	if !due {
		return nil
	}
	seen := addrSet{}
	err := e.flows.each(func(flow conntrack.Flow) {
		for _, addr := range flow.Addrs() {
			if inAny(ranges, addr) {
				seen[addr] = true
			}
		}
	})
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for addr := range seen {
		if e.used[addr] == nil {
			e.used[addr] = &usage{}
		}
	}
	e.surveyed = ranges
	return nil
}

// deleteFreed cannot hit a new pod's flows: its ADD finds the address used, and waits for e.reading.
func (e *localFlows) deleteFreed() error {
	freed := addrSet{}
	e.mu.Lock()
	for addr, u := range e.used {
		if u.freed {
			freed[addr] = true
		}
	}
	e.mu.Unlock()
	if len(freed) == 0 {
		return nil
	}
	if err := e.flows.delete(freed.touches); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.used, func(addr netip.Addr, u *usage) bool { return freed[addr] && u.freed })
	return nil
}
