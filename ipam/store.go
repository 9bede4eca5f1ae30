//go:build linux

package ipam

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// ErrDamaged is the cause when a lease's file cannot be understood. Its
// addresses stay taken until it is released or put again.
var ErrDamaged = errors.New("the record is damaged")

// Lease is the addresses of one owner, and what the caller keeps with them.
type Lease[T any] struct {
	Owner  Owner        `json:"owner"`
	Addrs  []netip.Addr `json:"addresses"`
	Detail T            `json:"detail"`
}

// Store holds the leases of one network. A lease is one file, and each of its
// addresses a symbolic link to it. The file is written last and removed first,
// and a link that leads nowhere is a free address, so a process may be killed
// at any point. Nothing is synced: a power cut ends every owner too.
//
// Processes and goroutines may share the folder, each with a Store of its own.
type Store[T any] struct {
	root, dir, suffix string
	marked            bool
}

// Open writes nothing. Stores of one network but of different kinds share the
// addresses, and each sees its own leases only.
func Open[T any](dir, network, kind string) (*Store[T], error) {
	for _, name := range []string{network, kind} {
		if name == "" || name[0] == '.' || strings.ContainsRune(name, '/') {
			return nil, fmt.Errorf("%q cannot be a name in the store", name)
		}
	}
	marked, err := readFormat(dir)
	if err != nil {
		return nil, err
	}
	return &Store[T]{root: dir, dir: filepath.Join(dir, "networks", network), suffix: "." + kind, marked: marked}, nil
}

// Exists reports whether the store has been written and is still there.
func (s *Store[T]) Exists() bool {
	_, err := os.Stat(s.dir)
	return s.marked && err == nil
}

func (s *Store[T]) name(key Key) string          { return string(key) + s.suffix }
func (s *Store[T]) path(key Key) string          { return s.dir + "/" + s.name(key) }
func (s *Store[T]) claim(addr netip.Addr) string { return s.dir + "/" + addr.String() }

// Get returns a lease, or an error caused by fs.ErrNotExist or ErrDamaged.
func (s *Store[T]) Get(key Key) (Lease[T], error) {
	var lease Lease[T]
	data, err := os.ReadFile(s.path(key))
	if absent(err) {
		return lease, os.ErrNotExist
	}
	if err != nil {
		return lease, err
	}
	if json.Unmarshal(data, &lease) != nil || lease.Owner.Key() != key || !valid(lease.Addrs) {
		return Lease[T]{}, fmt.Errorf("%s: %w", s.path(key), ErrDamaged)
	}
	return lease, nil
}

// Written returns when a lease was stored, even if it is damaged.
func (s *Store[T]) Written(key Key) (time.Time, error) {
	info, err := os.Stat(s.path(key))
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

func valid(addrs []netip.Addr) bool {
	for _, a := range addrs {
		if !a.IsValid() || a.Zone() != "" {
			return false
		}
	}
	return len(addrs) > 0
}

// Release frees a lease. It succeeds if there is none, on a full disk, and while another process hangs with the lock.
func (s *Store[T]) Release(key Key) error {
	unlock, err := s.lockBriefly()
	if absent(err) {
		return nil
	}
	if errors.Is(err, errLocked) {
		return remove(s.path(key)) // its links now lead nowhere, and Mend removes them
	}
	if err != nil {
		return err
	}
	defer unlock()
	return s.release(key)
}

// Prune frees each lease that dead picks, while no other is made or freed. A
// damaged lease is passed as nil. Then it does what Mend does.
func (s *Store[T]) Prune(dead func(Key, *Lease[T]) bool) error {
	unlock, err := s.lock()
	if absent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock()
	leases, damaged, err := s.List(nil)
	errs := []error{err}
	for _, lease := range leases {
		if key := lease.Owner.Key(); dead(key, &lease) {
			err := s.release(key)
			errs = append(errs, err)
		}
	}
	for _, key := range damaged {
		if dead(key, nil) {
			err := s.release(key)
			errs = append(errs, err)
		}
	}
	_, err = s.repairLinks()
	return errors.Join(append(errs, err)...)
}

func (s *Store[T]) release(key Key) error {
	lease, err := s.Get(key)
	if err != nil {
		// The links, which a killed process may have left, must be searched for.
		if lease.Addrs, err = s.claimed(); err != nil {
			return err
		}
	}
	if err := remove(s.path(key)); err != nil {
		return err
	}
	return s.unclaim(key, lease.Addrs)
}

// unclaim removes those links of addrs that lead to key.
func (s *Store[T]) unclaim(key Key, addrs []netip.Addr) error {
	for _, addr := range addrs {
		if target, _ := os.Readlink(s.claim(addr)); target == s.name(key) {
			if err := remove(s.claim(addr)); err != nil {
				return err
			}
		}
	}
	return nil
}

// claimed lists the addresses that have a link, wherever it leads.
func (s *Store[T]) claimed() ([]netip.Addr, error) {
	entries, err := s.entries()
	var addrs []netip.Addr
	for _, e := range entries {
		if addr, err := netip.ParseAddr(e.Name()); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs, err
}
