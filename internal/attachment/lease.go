package attachment

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/podway/podway/ipam"
)

// lease chooses the pod's addresses and records the attachment.
func (a *adder) lease() (*Record, Assignment, error) {
	c := a.Config
	detail := Detail{Netns: a.Netns, Pod: a.Pod, HostPorts: c.HostPorts, Bandwidth: c.Bandwidth}
	if a.Delegate != nil {
		assigned, err := a.Delegate()
		if err != nil {
			return nil, assigned, err
		}
		detail.Gateways = assigned.Gateways
		lease := ipam.Lease[Detail]{Owner: a.Owner, Addrs: assigned.Addrs, Detail: detail}
		if err := a.leases.Put(lease); err != nil {
			undoErr := a.leases.Release(a.own)
			return nil, assigned, errors.Join(err, undoErr)
		}
		return new(recordOf(lease)), assigned, nil
	}

	var assigned Assignment
	var lease ipam.Lease[Detail]
	err := a.withRoom(func() (err error) {
		req := ipam.Request{Owner: a.Owner, Pools: c.Pools, Want: c.Want, Avoid: a.avoid, Compact: c.Compact}
		lease, err = a.leases.Allocate(req, func(addrs []netip.Addr) Detail {
			assigned = Assignment{Addrs: addrs, Routes: c.Routes}
			for i, addr := range addrs {
				r, _ := c.Pools[i].Find(addr)
				assigned.Subnets = append(assigned.Subnets, r.Subnet)
				assigned.Gateways = append(assigned.Gateways, r.Gateway)
			}
			detail.Gateways = assigned.Gateways
			return detail
		})
		return err
	})
	if errors.Is(err, ipam.ErrTaken) {
		err = a.nameHolder(err)
	}
	return new(recordOf(lease)), assigned, err
}

// nameHolder adds who has a requested address.
func (a *adder) nameHolder(taken error) error {
	entries, _ := a.entries()
	for _, addr := range a.Config.Want {
		for _, e := range entries {
			if e.record == nil || !slices.Contains(e.record.Addrs, addr) {
				continue
			}
			if pod := e.record.Pod.String(); pod != "" {
				return fmt.Errorf("%w: pod %q holds %s", taken, pod, addr)
			}
			return fmt.Errorf("%w: container %q holds %s", taken, e.record.ContainerID, addr)
		}
	}
	return taken
}

// dyingTime bounds the wait for the kernel to remove the veth of a deleted namespace.
const dyingTime = time.Second

// withRoom runs try, and again after reclaiming if addresses are lacking. So
// only an ADD that would otherwise fail pays for reading every record.
func (s *session) withRoom(try func() error) error {
	lacking := func(err error) bool { return errors.Is(err, ipam.ErrFull) || errors.Is(err, ipam.ErrTaken) }
	err := try()
	for deadline := time.Now().Add(dyingTime); lacking(err); time.Sleep(20 * time.Millisecond) {
		// Asked first, since another ADD may be reclaiming at this moment.
		dying := s.anyDying()
		if _, err := s.repairStore(); err != nil {
			return err
		}
		err = try()
		if !lacking(err) || !dying || time.Now().After(deadline) {
			break
		}
	}
	return err
}

// anyDying reports whether a recorded namespace was deleted, so that its lease may soon be free.
func (s *session) anyDying() bool {
	entries, _ := s.entries()
	return slices.ContainsFunc(entries, func(e entry) bool {
		if e.record == nil || e.record.Netns == "" {
			return false
		}
		_, err := os.Stat(e.record.Netns)
		return err != nil
	})
}

// Status fails unless the store can take another attachment, with an address of each pool.
func (s *Store) Status(network string, pools []ipam.Pool) error {
	leases, err := s.leases(network)
	if err != nil {
		return err
	}
	session, err := s.begin()
	if err != nil {
		return err
	}
	defer session.end()
	return session.withRoom(func() error { return leases.Ready(pools) })
}
