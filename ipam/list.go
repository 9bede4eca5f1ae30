//go:build linux

package ipam

import (
	"errors"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Cache lets List skip the files that have not changed. The zero value is
// ready, and safe for concurrent use by the stores of several networks.
type Cache[T any] struct {
	folders sync.Map // of map[Key]cached[T], which nobody changes
}

type cached[T any] struct {
	stamp stamp
	lease Lease[T]
}

type stamp struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

// settled is how old a file must be for its next change to show in its time.
const settled = 20 * time.Millisecond

// List returns the leases, and the keys of those that are damaged. It takes no
// lock. With a cache, which may be nil, calls share the leases' contents.
func (s *Store[T]) List(cache *Cache[T]) (leases []Lease[T], damaged []Key, err error) {
	entries, err := s.entries()
	if err != nil {
		return nil, nil, err
	}
	if cache == nil {
		cache = new(Cache[T])
	}
	stored, _ := cache.folders.Load(s.path(""))
	before, _ := stored.(map[Key]cached[T])
	now := make(map[Key]cached[T], len(before))
	leases = make([]Lease[T], 0, len(before))
	for _, e := range entries {
		name, ok := strings.CutSuffix(e.Name(), s.suffix)
		if !ok {
			continue
		}
		var stat syscall.Stat_t
		key := Key(name)
		trusted := syscall.Stat(s.path(key), &stat) == nil && time.Since(time.Unix(stat.Ctim.Unix())) > settled
		c, known := before[key]
		current := stamp{stat.Ino, stat.Size, stat.Ctim}
		if !known || c.stamp != current {
			lease, err := s.Get(key)
			switch {
			case errors.Is(err, ErrDamaged):
				damaged = append(damaged, key)
				continue
			case absent(err):
				continue
			case err != nil:
				return nil, nil, err
			}
			c = cached[T]{current, lease}
		}
		leases = append(leases, c.lease)
		if trusted {
			now[key] = c
		}
	}
	cache.folders.Store(s.path(""), now)
	return leases, damaged, nil
}
