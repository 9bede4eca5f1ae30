package attachment

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// Store is the attachments of one data folder. It holds nothing open, and is
// safe for concurrent use, also by several processes. Keep one for many calls:
// it reads again only the records that changed.
type Store struct {
	// SysctlDir is where a writable /proc/sys/net is mounted.
	SysctlDir string

	dataDir string
	cache   ipam.Cache[Detail]
}

// Open touches nothing. If a newer release wrote the store, every method
// fails with an error caused by ipam.ErrNewer and changes nothing.
func Open(dataDir string) *Store { return &Store{SysctlDir: procSysNet, dataDir: dataDir} }

func (s *Store) dir() string { return filepath.Join(s.dataDir, owned.StoreFolder) }

func (s *Store) leases(network string) (*ipam.Store[Detail], error) {
	return ipam.Open[Detail](s.dir(), network, "veth")
}

// entry is a file of the store. Record is nil if the file is damaged.
type entry struct {
	network string
	key     ipam.Key
	record  *Record
}

func (s *Store) entries() ([]entry, error) {
	networks, err := ipam.Networks(s.dir())
	if err != nil {
		return nil, err
	}
	var entries []entry
	for _, network := range networks {
		store, err := s.leases(network)
		if err != nil {
			continue // not a folder of Podway's
		}
		leases, damaged, err := store.List(&s.cache)
		if err != nil {
			return nil, fmt.Errorf("reading the attachments of network %s: %w", network, err)
		}
		for _, lease := range leases {
			if len(lease.Detail.Gateways) != len(lease.Addrs) {
				damaged = append(damaged, lease.Owner.Key())
				continue
			}
			entries = append(entries, entry{network, lease.Owner.Key(), new(recordOf(lease))})
		}
		for _, key := range damaged {
			entries = append(entries, entry{network, key, nil})
		}
	}
	return entries, nil
}

// List returns the attachments of all networks, and waits for no lock. It has
// those whose veth is gone until Repair has run, unless another has their
// address now, and lacks those whose record is damaged. Calls share the
// slices in a Record, so do not change them.
func (s *Store) List() ([]Record, error) {
	entries, err := s.entries()
	if err != nil {
		return nil, err
	}
	locks := s.peekLocks()
	defer locks.close()
	var records []Record
	holders := map[netip.Addr]int{}
	for _, e := range entries {
		if e.record != nil {
			e.record.Adding = locks.adding(e.key)
			records = append(records, *e.record)
			for _, addr := range e.record.Addrs {
				holders[addr]++
			}
		}
	}
	return slices.DeleteFunc(records, func(r Record) bool {
		if r.Adding || !slices.ContainsFunc(r.Addrs, func(a netip.Addr) bool { return holders[a] > 1 }) {
			return false
		}
		conn, err := rtnl.Open()
		if err == nil {
			defer conn.Close()
			_, err = conn.Link(r.HostLink)
		}
		return isGone(err)
	}), nil
}

// Usage counts the addresses of a range that pods can have. Free stops at math.MaxInt64.
type Usage struct{ Used, Free int64 }

// Usage returns how full a range of a network is.
func (s *Store) Usage(network string, subnet netip.Prefix) (Usage, error) {
	leases, err := s.leases(network)
	if err != nil {
		return Usage{}, err
	}
	r := ipam.Range{Subnet: subnet}
	used, err := leases.Used(r)
	return Usage{used, r.Size() - used}, err
}
