package attachment

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// locks are byte ranges of one empty file, so they need no room and end with
// their process. Each attachment has two bytes: whoever changes it holds the
// first, and ADD holds the second too. The table is locked last, and nobody
// waits for an attachment while holding another.
//
// A daemon can hang while it holds a lock, so a call waits for it only for
// daemonPatience. The daemon hears of what the call then changes, and repairs again.
type locks struct {
	file *os.File
	// ofDaemon is false in a call of the plugin.
	ofDaemon bool
}

const (
	// Whoever writes the table holds tableByte. A call first takes tableQueueByte, so that calls which have stopped
	// waiting for the daemon still write one at a time.
	tableByte, tableQueueByte = 0, 1
	daemonPatience            = time.Second
)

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
	return locks{file: file}, nil
}

// peekLocks is enough for adding. Without the file, nobody holds a lock.
func (s *Store) peekLocks() locks {
	file, _ := os.Open(s.LockPath())
	return locks{file: file}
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

// lock waits for an ADD for as long as that runs. Any other holder only reads, repairs or removes the attachment,
// and DEL and CHECK are safe beside it.
func (l locks) lock(key ipam.Key) error {
	for {
		locked, err := l.waitBriefly(offset(key))
		if locked || err != nil || !l.adding(key) {
			return err
		}
	}
}

// waitBriefly tries to lock one byte, for up to daemonPatience.
func (l locks) waitBriefly(at int64) (locked bool, err error) {
	return poll(daemonPatience, func() (bool, error) {
		err := l.set(unix.F_OFD_SETLK, unix.F_WRLCK, at, 1)
		if errors.Is(err, unix.EAGAIN) {
			return false, nil
		}
		return err == nil, err
	})
}

func (l locks) lockForAdd(key ipam.Key) error {
	return l.set(unix.F_OFD_SETLKW, unix.F_WRLCK, offset(key), 2)
}

func (l locks) tryLock(key ipam.Key) bool {
	err := l.set(unix.F_OFD_SETLK, unix.F_WRLCK, offset(key), 1)
	return err == nil
}

func (l locks) unlock(key ipam.Key) { _ = l.set(unix.F_OFD_SETLK, unix.F_UNLCK, offset(key), 2) }

func (l locks) lockTable() error {
	if l.ofDaemon {
		return l.set(unix.F_OFD_SETLKW, unix.F_WRLCK, tableByte, 1)
	}
	if err := l.set(unix.F_OFD_SETLKW, unix.F_WRLCK, tableQueueByte, 1); err != nil {
		return err
	}
	_, err := l.waitBriefly(tableByte)
	return err
}

func (l locks) unlockTable() { _ = l.set(unix.F_OFD_SETLK, unix.F_UNLCK, tableByte, 2) }

func (l locks) adding(key ipam.Key) bool {
	probe := unix.Flock_t{Type: unix.F_RDLCK, Start: offset(key) + 1, Len: 1}
	if l.file == nil {
		return false
	}
	err := unix.FcntlFlock(l.file.Fd(), unix.F_OFD_GETLK, &probe)
	return err == nil && probe.Type != unix.F_UNLCK
}
