package attachment

import (
	"errors"
	"fmt"
	"slices"

	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// Repair makes the store agree with the veths that exist, and then the node's
// side of each attachment and the table agree with the store. It returns a line
// for each thing that it changed, carries on after an error, writes nothing
// when all is well, and leaves alone an attachment on which a call is running.
func (s *Store) Repair() (repaired []string, err error) {
	if _, err := ipam.Networks(s.dir()); err != nil {
		return nil, err
	}
	session, err := s.beginInDaemon()
	if err != nil {
		return nil, err
	}
	defer session.end()
	repaired, err = session.repair(true)
	changed, tableErr := session.syncTable()
	if changed {
		repaired = append(repaired, "wrote table "+owned.PodsTable)
	}
	return repaired, errors.Join(err, tableErr)
}

// repairStore rebuilds lost records and reclaims dead ones.
func (s *session) repairStore() ([]string, error) { return s.repair(false) }

// A step is something that an attachment needs, and its line for the log.
type step = fault

// repair looks once without locks, which is all it takes when all is well. It
// then locks the suspects and looks again, since a call may have been running.
func (s *session) repair(links bool) (done []string, err error) {
	plans, entries, err := s.plan(links)
	if err != nil {
		return nil, err
	}
	var locked []ipam.Key
	for key := range plans {
		if key == s.own {
			continue
		}
		got := s.locks.tryLock(key)
		if got {
			locked = append(locked, key)
			defer s.locks.unlock(key)
		}
	}
	slices.Sort(locked)
	var errs []error
	// One step can uncover the next: a rebuilt record, then its lost routes.
	for pass := 0; len(locked) > 0 && pass < 3 && len(errs) == 0; pass++ {
		if plans, entries, err = s.plan(links); err != nil {
			return done, err
		}
		locked = slices.DeleteFunc(locked, func(key ipam.Key) bool { return plans[key] == nil })
		for _, key := range locked {
			for _, step := range plans[key] {
				err := step.fix()
				if err == nil {
					done = append(done, step.what)
				} else if !isGone(err) {
					errs = append(errs, fmt.Errorf("%s: %w", step.what, err))
				}
			}
		}
	}
	restored, err := s.repairLeases(entries)
	return append(done, restored...), errors.Join(append(errs, err)...)
}

// plan returns the steps of each attachment that needs any.
func (s *session) plan(links bool) (map[ipam.Key][]step, []entry, error) {
	entries, err := s.entries()
	if err != nil {
		return nil, nil, err
	}
	k, err := s.readKernel()
	if err != nil {
		return nil, nil, err
	}
	known := map[ipam.Key]entry{}
	for name := range k.links {
		key := ipam.Key(name[len(owned.PodLinkPrefix):])
		known[key] = entry{key: key}
	}
	for _, e := range entries {
		known[e.key] = e
	}
	plans := map[ipam.Key][]step{}
	for key, e := range known {
		steps, err := s.steps(e, k, links)
		if err != nil && !isGone(err) {
			return nil, nil, err
		}
		if len(steps) > 0 {
			plans[key] = steps
		}
	}
	return plans, entries, nil
}

// steps decides for one attachment. Its network is empty if the store has no file of it.
func (s *session) steps(e entry, k *kernel, links bool) ([]step, error) {
	name := hostLink(e.key)
	veth := k.links[name]
	switch {
	case e.network != "" && !finished(veth, k.routes):
		what := "removed the remains of " + name
		if e.record != nil {
			what = fmt.Sprintf("freed %v of %s, whose link is gone or was never finished",
				e.record.Addrs, e.record.Owner)
		}
		return []step{{what, func() error { return s.reclaim(e) }}}, nil
	case veth == nil:
		return []step{
			{"removed the orphan " + shaperLink(e.key), func() error { return s.deleteLink(shaperLink(e.key)) }},
		}, nil
	case e.record == nil:
		if r, ok := parseAlias(veth.Alias); !ok || r.HostLink != name {
			return nil, nil // nothing says whose it is
		}
		return []step{
			{"rebuilt the record of " + name + " from the kernel", func() error { return s.rebuildRecord(name, k) }},
		}, nil
	case !links:
		return nil, nil
	}
	faults, err := s.faults(e.record, k)
	for i := range faults {
		faults[i].what = "restored " + name + ": " + faults[i].what
	}
	return faults, err
}

// reclaim asks for the link by name first: no pod is cut off on the word of a dump.
func (s *session) reclaim(e entry) error {
	link, err := s.host.FindLink(hostLink(e.key))
	if err != nil || finished(link, nil) {
		return err
	}
	return s.remove(e.network, e.key, nil)
}

func (s *session) rebuildRecord(name string, k *kernel) error {
	ports, err := readPorts()
	if err != nil {
		return err
	}
	r, _ := parseAlias(k.links[name].Alias)
	r.HostPorts = ports.of(&r)
	if r.Bandwidth, err = k.bandwidth(r.Key()); err != nil {
		return err
	}
	leases, err := s.leases(r.Network)
	if err != nil {
		return err
	}
	return leases.Put(r.lease())
}

// repairLeases restores the store's index of addresses.
func (s *session) repairLeases(entries []entry) (done []string, err error) {
	networks, err := ipam.Networks(s.dir())
	errs := []error{err}
	for _, network := range networks {
		store, err := s.leases(network)
		if err != nil {
			continue
		}
		var recent []ipam.Lease[Detail]
		for _, e := range entries {
			if e.network == network && e.record != nil {
				recent = append(recent, e.record.lease())
			}
		}
		changed, err := store.Mend(recent)
		errs = append(errs, err)
		if changed {
			done = append(done, "restored the index of addresses of network "+network)
		}
	}
	return done, errors.Join(errs...)
}
