package attachment

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// locks are byte ranges of one empty file, so they need no room and end with
// their process. Byte 0 is the table. Each attachment has two bytes: whoever
// changes it holds the first, and ADD holds the second too. The table is locked
// last, and nobody waits for an attachment while holding another.
type locks struct{ file *os.File }

// LockPath returns the file that holds the locks.
func (s *Store) LockPath() string { return filepath.Join(owned.RunDir(s.dataDir), "locks") }

func (s *Store) openLocks() (locks, error) {
	err := os.MkdirAll(filepath.Dir(s.LockPath()), 0o755)
	if err != nil {
		return locks{}, fmt.Errorf("opening the plugin's locks: %w", err)
	}
	file, err := os.OpenFile(s.LockPath(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return locks{}, fmt.Errorf("opening the plugin's locks: %w", err)
	}
	return locks{file}, nil
}

// peekLocks is enough for adding. Without the file, nobody holds a lock.
func (s *Store) peekLocks() locks {
	file, _ := os.Open(s.LockPath())
	return locks{file}
}

func (l locks) close() { _ = l.file.Close() }

func offset(key ipam.Key) int64 {
	h := fnv.New64a()
	h.Write([]byte(key))
	return 2 + 2*int64(h.Sum64()>>3)
}

func (l locks) set(command int, kind int16, start, length int64) error {
	if l.file == nil {
		return nil
	}
	for {
		err := unix.FcntlFlock(l.file.Fd(), command, &unix.Flock_t{Type: kind, Start: start, Len: length})
		if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("locking "+l.file.Name(), err)
		}
	}
}

func (l locks) lock(key ipam.Key) error {
	return l.set(unix.F_OFD_SETLKW, unix.F_WRLCK, offset(key), 1)
}

func (l locks) lockForAdd(key ipam.Key) error {
	return l.set(unix.F_OFD_SETLKW, unix.F_WRLCK, offset(key), 2)
}

func (l locks) tryLock(key ipam.Key) bool {
	err := l.set(unix.F_OFD_SETLK, unix.F_WRLCK, offset(key), 1)
	return err == nil
}

func (l locks) unlock(key ipam.Key) { _ = l.set(unix.F_OFD_SETLK, unix.F_UNLCK, offset(key), 2) }

func (l locks) lockTable() error { return l.set(unix.F_OFD_SETLKW, unix.F_WRLCK, 0, 1) }

func (l locks) unlockTable() { _ = l.set(unix.F_OFD_SETLK, unix.F_UNLCK, 0, 1) }

func (l locks) adding(key ipam.Key) bool {
	probe := unix.Flock_t{Type: unix.F_RDLCK, Start: offset(key) + 1, Len: 1}
	if l.file == nil {
		return false
	}
	err := unix.FcntlFlock(l.file.Fd(), unix.F_OFD_GETLK, &probe)
	return err == nil && probe.Type != unix.F_UNLCK
}
