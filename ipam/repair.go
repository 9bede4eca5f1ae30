//go:build linux

package ipam

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Mend makes the addresses' links agree with the leases, and reports whether
// it had to. Given a recent result of List, it takes no lock if all is well.
func (s *Store[T]) Mend(recent []Lease[T]) (changed bool, err error) {
	stray, lost, err := s.audit(recent, nil)
	if err != nil || (len(stray)+len(lost) == 0 && (s.marked || len(recent) == 0)) {
		return false, err
	}
	unmarked := !s.marked
	if err := s.create(); err != nil {
		return false, err
	}
	unlock, err := s.lockBriefly()
	if err != nil {
		return false, err
	}
	defer unlock()
	changed, err = s.repairLinks()
	return changed || unmarked, err
}

func (s *Store[T]) repairLinks() (changed bool, err error) {
	leases, damaged, err := s.List(nil)
	if err != nil {
		return false, err
	}
	stray, lost, err := s.audit(leases, damaged)
	if err != nil {
		return false, err
	}
	for _, addr := range stray {
		if err := os.RemoveAll(s.claim(addr)); err != nil {
			return true, err
		}
	}
	for addr, key := range lost {
		if err := s.link(addr, key); err != nil {
			return true, err
		}
	}
	return len(stray)+len(lost) > 0, nil
}

// audit finds the links that no lease explains, and the addresses without one.
func (s *Store[T]) audit(leases []Lease[T], damaged []Key) (stray []netip.Addr, lost map[netip.Addr]Key, err error) {
	lost = map[netip.Addr]Key{}
	held := map[Key][]netip.Addr{}
	for _, lease := range leases {
		key := lease.Owner.Key()
		held[key] = lease.Addrs
		for _, addr := range lease.Addrs {
			lost[addr] = key
		}
	}
	claimed, err := s.claimed()
	for _, addr := range claimed {
		target, _ := os.Readlink(s.claim(addr))
		key, ours := strings.CutSuffix(target, s.suffix)
		switch {
		case ours && (slices.Contains(held[Key(key)], addr) || slices.Contains(damaged, Key(key))),
			!ours && target != "" && s.taken(addr):
			delete(lost, addr)
		default:
			stray = append(stray, addr)
		}
	}
	return stray, lost, err
}

// Ready fails unless the store could be written and each pool has a free address.
func (s *Store[T]) Ready(pools []Pool) error {
	dir := s.dir
	var disk syscall.Statfs_t
	for errors.Is(syscall.Statfs(dir, &disk), syscall.ENOENT) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	const writable = 2
	if err := syscall.Access(dir+"/.", writable); err != nil {
		return &fs.PathError{Op: "write", Path: dir, Err: err}
	}
	if disk.Blocks > 0 && disk.Bfree == 0 || disk.Files > 0 && disk.Ffree == 0 {
		return &fs.PathError{Op: "write", Path: dir, Err: syscall.ENOSPC}
	}
pools:
	for _, pool := range pools {
		for addr := range pool.after(netip.Addr{}) {
			if !s.taken(addr) {
				continue pools
			}
		}
		return fmt.Errorf("%w in range %s", ErrFull, pool)
	}
	return nil
}
