package takeover

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// cursors are the files in which host-local notes the address that it issued last, one for each family. An ADD
// fails if it cannot write them, while DEL passes over them. So a folder in their place is a fence: a runtime that
// still has the old config gets no address that Podway could issue too, and tries again with Podway's.
var cursors = []string{"last_reserved_ip.0", "last_reserved_ip.1"}

// errLocked is the cause while host-local is at work.
var errLocked = errors.New("host-local holds its lock")

// lockLeases takes host-local's own lock, or fails with errLocked.
func lockLeases(layout foreign.Layout) (unlock func(), err error) {
	if err := os.MkdirAll(layout.LeaseDir(), 0o755); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(layout.LeaseDir(), "lock"), os.O_CREATE|os.O_RDONLY, 0o640)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("%w in %s: %w", errLocked, layout.LeaseDir(), err)
	}
	return func() { _ = lock.Close() }, nil
}

// fence stops host-local from issuing addresses, and returns all that it has issued.
func fence(layout foreign.Layout) ([]foreign.Lease, error) {
	unlock, err := lockLeases(layout)
	if err != nil {
		return nil, err
	}
	defer unlock()
	for _, name := range cursors {
		path := filepath.Join(layout.LeaseDir(), name)
		_ = unix.Unlink(path) // it is missing, or the folder already
		if err := os.MkdirAll(path, 0o755); err != nil {
			return nil, err
		}
	}
	return readLeases(layout)
}

func liftFence(layout foreign.Layout) error {
	for _, name := range cursors {
		path := filepath.Join(layout.LeaseDir(), name)
		if info, err := os.Lstat(path); err != nil || !info.IsDir() {
			continue
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

func readLeases(layout foreign.Layout) ([]foreign.Lease, error) {
	entries, err := os.ReadDir(layout.LeaseDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var files []foreign.LeaseFile
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		content, err := os.ReadFile(filepath.Join(layout.LeaseDir(), entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		files = append(files, foreign.LeaseFile{Name: entry.Name(), Content: string(content), Written: info.ModTime()})
	}
	return foreign.ParseLeases(files), nil
}

// reserve keeps Podway from issuing the addresses of exactly these leases.
func reserve(dataDir, network string, leases []foreign.Lease) error {
	store, err := ipam.Open[struct{}](filepath.Join(dataDir, owned.StoreFolder), owned.Network, network)
	if err != nil {
		return err
	}
	held, _, err := store.List(nil)
	if err != nil {
		return err
	}
	unwanted := map[ipam.Owner]bool{}
	for _, lease := range held {
		unwanted[lease.Owner] = true
	}
	for _, lease := range leases {
		if !unwanted[lease.Owner()] {
			err = errors.Join(err, store.Put(ipam.Lease[struct{}]{Owner: lease.Owner(), Addrs: lease.Addrs}))
		}
		delete(unwanted, lease.Owner())
	}
	for owner := range unwanted {
		err = errors.Join(err, store.Release(owner.Key()))
	}
	return err
}

// removeDeadLeases removes host-local's leases, and the files in DelegateDir, of the pods that have gone.
func removeDeadLeases(r record, adopted []attachment.Record) error {
	if !r.Fenced {
		return nil
	}
	leases, err := readLeases(r.Layout)
	if err != nil {
		return err
	}
	dead := slices.DeleteFunc(leases, func(l foreign.Lease) bool {
		isAdopted := slices.ContainsFunc(adopted, func(pod attachment.Record) bool { return pod.Owner == l.Owner() })
		isWaiting := slices.ContainsFunc(r.Waiting, func(w foreign.Lease) bool { return w.Owner() == l.Owner() })
		return isAdopted || isWaiting
	})
	return writeLeases(r.Layout, nil, nil, dead)
}

// writeLeases makes host-local's leases, and the files in DelegateDir, those of the pods that run.
func writeLeases(layout foreign.Layout, delegate []byte, pods []attachment.Record, old []foreign.Lease) error {
	current := map[netip.Addr]bool{}
	running := map[string]bool{}
	for _, pod := range pods {
		running[pod.ContainerID] = true
		for _, addr := range pod.Addrs {
			current[addr] = true
			path := filepath.Join(layout.LeaseDir(), addr.String())
			if _, err := atomicfile.Write(path, foreign.LeaseContent(pod.Owner), 0o600); err != nil {
				return err
			}
		}
		path := filepath.Join(layout.DelegateDir, pod.ContainerID)
		if _, err := os.Lstat(path); err == nil || layout.DelegateDir == "" {
			continue
		}
		if _, err := atomicfile.Write(path, delegate, 0o600); err != nil {
			return err
		}
	}
	for _, lease := range old {
		for _, addr := range lease.Addrs {
			if !current[addr] {
				_ = os.Remove(filepath.Join(layout.LeaseDir(), addr.String())) // else it only wastes an address
			}
		}
		if !running[lease.ContainerID] && layout.DelegateDir != "" {
			_ = os.Remove(filepath.Join(layout.DelegateDir, lease.ContainerID))
		}
	}
	return nil
}
