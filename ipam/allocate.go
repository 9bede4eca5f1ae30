//go:build linux

package ipam

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Why an allocation fails.
var (
	ErrFull    = errors.New("no free address")
	ErrTaken   = errors.New("already in use")
	ErrOutside = errors.New("cannot be leased")
	ErrLeased  = errors.New("already has a lease")
)

// Allocate leases all of the addresses or none. They are in the order of the
// pools, and detail is told them before it is stored.
func (s *Store[T]) Allocate(req Request, detail func([]netip.Addr) T) (Lease[T], error) {
	addrs, err := wanted(req)
	if err != nil {
		return Lease[T]{}, err
	}
	if err := s.create(); err != nil {
		return Lease[T]{}, err
	}
	unlock, err := s.lock()
	if err != nil {
		return Lease[T]{}, err
	}
	defer unlock()
	if _, err := os.Lstat(s.path(req.Owner.Key())); err == nil {
		return Lease[T]{}, fmt.Errorf("%s %w", req.Owner, ErrLeased)
	}
	free := func(a netip.Addr) bool { return !s.taken(a) && !slices.Contains(req.Avoid, a) }
	cursors := s.readCursors(len(req.Pools))
	for i, pool := range req.Pools {
		if addrs[i].IsValid() {
			if !free(addrs[i]) {
				return Lease[T]{}, fmt.Errorf("the requested address %s is %w", addrs[i], ErrTaken)
			}
			continue
		}
		candidates := pool.after(cursors[i])
		if req.Compact {
			candidates = pool.compactAfter(cursors[i])
		}
		addrs[i] = s.first(candidates, func(a netip.Addr) bool {
			return free(a) && !slices.Contains(addrs, a)
		})
		if !addrs[i].IsValid() {
			return Lease[T]{}, fmt.Errorf("%w in range %s", ErrFull, pool)
		}
		cursors[i] = addrs[i]
	}
	lease := Lease[T]{req.Owner, addrs, detail(addrs)}
	if err := s.write(lease); err != nil {
		undoErr := s.unclaim(req.Owner.Key(), addrs)
		return Lease[T]{}, errors.Join(err, undoErr)
	}
	s.writeCursors(cursors)
	return lease, nil
}

// first returns the first free candidate, or the zero address. A long run of
// leases is crossed with one listing of the folder, not with a look at each.
func (s *Store[T]) first(candidates iter.Seq[netip.Addr], free func(netip.Addr) bool) netip.Addr {
	const longRun = 16
	listed, looks := map[string]bool{}, 0
	var skipped []netip.Addr
	for a := range candidates {
		if listed[a.String()] {
			skipped = append(skipped, a)
			continue
		}
		if free(a) {
			return a
		}
		looks++
		if looks == longRun {
			listed = s.names()
		}
	}
	// A claim that a killed process left is listed, yet free.
	if i := slices.IndexFunc(skipped, free); i >= 0 {
		return skipped[i]
	}
	return netip.Addr{}
}

// names returns what the folder holds, as far as it can be read.
func (s *Store[T]) names() map[string]bool {
	dir, err := os.Open(s.dir)
	if err != nil {
		return nil
	}
	defer dir.Close()
	list, _ := dir.Readdirnames(0)
	names := make(map[string]bool, len(list))
	for _, name := range list {
		names[name] = true
	}
	return names
}

// wanted puts each requested address in the place of its pool.
func wanted(req Request) ([]netip.Addr, error) {
	addrs := make([]netip.Addr, len(req.Pools))
	for _, want := range req.Want {
		i := slices.IndexFunc(req.Pools, func(p Pool) bool { _, ok := p.Find(want); return ok })
		if i < 0 {
			return nil, fmt.Errorf("the requested address %s %w: it is reserved or outside %s",
				want, ErrOutside, slices.Concat(req.Pools...))
		}
		if addrs[i].IsValid() && addrs[i] != want {
			return nil, fmt.Errorf("the requested address %s %w: %s is requested from %s too",
				want, ErrOutside, addrs[i], req.Pools[i])
		}
		addrs[i] = want
	}
	return addrs, nil
}

// Put stores a lease whose addresses were chosen elsewhere, in place of any
// that the owner has. It takes the addresses over from other leases.
func (s *Store[T]) Put(lease Lease[T]) error {
	if err := s.create(); err != nil {
		return err
	}
	unlock, err := s.lock()
	if err != nil {
		return err
	}
	defer unlock()
	return s.write(lease)
}

func (s *Store[T]) write(lease Lease[T]) error {
	if !valid(lease.Addrs) {
		return fmt.Errorf("a lease cannot hold the addresses %v", lease.Addrs)
	}
	data, err := json.Marshal(lease)
	if err != nil {
		return err
	}
	key := lease.Owner.Key()
	for _, addr := range lease.Addrs {
		if err := s.link(addr, key); err != nil {
			return err
		}
	}
	temp := filepath.Join(s.dir, ".new")
	err = os.WriteFile(temp, append(data, '\n'), 0o644)
	if err == nil {
		err = os.Rename(temp, s.path(key))
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}

func (s *Store[T]) link(addr netip.Addr, key Key) error {
	err := os.Symlink(s.name(key), s.claim(addr))
	if !errors.Is(err, os.ErrExist) {
		return err
	}
	if err := remove(s.claim(addr)); err != nil {
		return err
	}
	return os.Symlink(s.name(key), s.claim(addr))
}

// taken counts an address whose link cannot be followed as taken.
func (s *Store[T]) taken(addr netip.Addr) bool {
	_, err := os.Stat(s.claim(addr))
	return !absent(err)
}

// Used counts the addresses of a range that are leased, by stores of any kind.
func (s *Store[T]) Used(r Range) (int64, error) {
	addrs, err := s.claimed()
	var used int64
	for _, addr := range addrs {
		if r.Contains(addr) && s.taken(addr) {
			used++
		}
	}
	return used, err
}

// The cursors, one line for each pool, are only a hint of where to go on.
func (s *Store[T]) readCursors(n int) []netip.Addr {
	cursors := make([]netip.Addr, n)
	data, _ := os.ReadFile(filepath.Join(s.dir, "cursors"))
	for i, line := range strings.Split(string(data), "\n") {
		if i < n {
			cursors[i], _ = netip.ParseAddr(strings.TrimSpace(line))
		}
	}
	return cursors
}

// writeCursors writes in place, since ext4 flushes a file that replaces another.
func (s *Store[T]) writeCursors(cursors []netip.Addr) {
	var data []byte
	for _, c := range cursors {
		text, _ := c.MarshalText()
		data = fmt.Appendf(data, "%-39s\n", text)
	}
	f, err := os.OpenFile(filepath.Join(s.dir, "cursors"), os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return
	}
	defer f.Close()
	_, _ = f.Write(data)
}
