package attachment

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/ipam"
)

// Del removes whatever is left of an attachment. The namespace may be gone or unnamed.
func (s *Store) Del(owner ipam.Owner, netnsPath string) error {
	session, err := s.begin()
	if err != nil {
		return err
	}
	defer session.end()
	if err := session.locks.lock(owner.Key()); err != nil {
		return err
	}
	session.leaving = owner.Key()
	pod, err := openNamespace(netnsPath)
	if err == nil {
		defer pod.close()
	}
	return session.remove(owner.Network, owner.Key(), pod)
}

// GC removes the attachments of a network that keep does not name, and returns
// their owners. It spares those on which a call is running, which the runtime
// may have started after it made its list, and carries on after an error.
func (s *Store) GC(network string, keep []ipam.Owner) (removed []ipam.Owner, err error) {
	session, err := s.begin()
	if err != nil {
		return nil, err
	}
	defer session.end()
	unwanted, err := session.owners(network)
	if err != nil {
		return nil, err
	}
	for _, owner := range keep {
		delete(unwanted, owner.Key())
	}
	var errs []error
	for key, owner := range unwanted {
		locked := session.locks.tryLock(key)
		if !locked {
			continue
		}
		err := session.remove(network, key, nil)
		session.locks.unlock(key)
		if err == nil && owner != (ipam.Owner{}) {
			removed = append(removed, owner)
		}
		errs = append(errs, err)
	}
	return removed, errors.Join(errs...)
}

// owners returns a network's attachments that the store or the kernel knows.
// The owner of a damaged record is zero.
func (s *session) owners(network string) (map[ipam.Key]ipam.Owner, error) {
	store, err := s.leases(network)
	if err != nil {
		return nil, err
	}
	leases, damaged, err := store.List(nil)
	if err != nil {
		return nil, err
	}
	owners := map[ipam.Key]ipam.Owner{}
	for _, key := range damaged {
		owners[key] = ipam.Owner{}
	}
	for _, lease := range leases {
		owners[lease.Owner.Key()] = lease.Owner
	}
	links, err := s.readLinks()
	for _, link := range links {
		if r, ok := parseAlias(link.Alias); ok && r.Network == network {
			owners[r.Key()] = r.Owner
		}
	}
	return owners, err
}

// remove needs the attachment's lock. The lease goes last, so that a process
// that is killed leaves a record of what remains, and no address in double use.
func (s *session) remove(network string, key ipam.Key, pod *namespace) error {
	leases, err := s.leases(network)
	if err != nil {
		return err
	}
	lease, readErr := leases.Get(key)
	r := recordOf(lease)
	veth, err := s.host.FindLink(hostLink(key))
	if err != nil {
		return err
	}
	hasPorts := len(r.HostPorts) > 0
	if readErr != nil && (veth != nil || !errors.Is(readErr, fs.ErrNotExist)) {
		ports, err := readPorts()
		if err != nil {
			return err
		}
		hasPorts = len(ports) > 0
		if veth != nil {
			r, _ = parseAlias(veth.Alias)
		}
	}
	if pod != nil {
		pod.dropSourceRules(r.Addrs)
	}
	if veth != nil && key == s.leaving {
		s.handOver(veth)
	}
	// After a handover this waits for the kernel's lock, and so until the peer and the routes are gone too.
	if err := s.delete(veth); err != nil {
		return err
	}
	if err := s.deleteLink(shaperLink(key)); err != nil {
		return err
	}
	if hasPorts {
		if _, err := s.syncTable(); err != nil {
			return err
		}
	}
	if hasPorts || crioServesHostPorts(r.Addrs) {
		_ = dropFlows(&r) // they expire, so they are no reason to keep the lease
	}
	return leases.Release(key)
}

func (s *session) deleteLink(name string) error {
	link, err := s.host.FindLink(name)
	if err != nil {
		return err
	}
	return s.delete(link)
}

// delete takes nil for a link that is gone.
func (s *session) delete(link *rtnl.Link) error {
	if link == nil {
		return nil
	}
	err := s.host.DeleteLink(link)
	if err != nil && !isGone(err) {
		return fmt.Errorf("deleting link %s: %w", link.Name, err)
	}
	return nil
}
