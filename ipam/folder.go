//go:build linux

package ipam

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const format = 1

// ErrNewer is the cause when a later release wrote the store.
var ErrNewer = errors.New("written by a newer Podway; upgrade this node again")

// Networks lists the networks that have a folder in the store at dir.
func Networks(dir string) ([]string, error) {
	if _, err := readFormat(dir); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(filepath.Join(dir, "networks"))
	if err != nil && !absent(err) {
		return nil, err
	}
	var names []string
	for _, e := range entries {
		if e.IsDir() {
			names = append(names, e.Name())
		}
	}
	return names, nil
}

// readFormat fails for a newer store, and reports whether the mark is intact.
func readFormat(dir string) (marked bool, err error) {
	data, err := os.ReadFile(filepath.Join(dir, "format"))
	if absent(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	n, _ := strconv.Atoi(strings.TrimSpace(string(data)))
	if n > format {
		return false, fmt.Errorf("the store %s has format %d: %w", dir, n, ErrNewer)
	}
	return n == format, nil
}

// create makes the network's folder, and marks the store's format.
func (s *Store[T]) create() error {
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return err
	}
	if s.marked {
		return nil
	}
	// Several writers write the same bytes, and a part of them reads as no mark.
	err := os.WriteFile(filepath.Join(s.root, "format"), []byte(strconv.Itoa(format)+"\n"), 0o644)
	s.marked = err == nil
	return err
}

// briefWait is how long lockBriefly waits. Whoever holds the lock for longer may hang.
const briefWait = time.Second

// errLocked is the cause when lockBriefly gives up.
var errLocked = errors.New("another process keeps it locked")

// lock locks the network's folder itself, which needs no room on the disk.
func (s *Store[T]) lock() (unlock func(), err error) { return s.flock(syscall.LOCK_EX) }

// lockBriefly is lock for work that must not depend on another process.
func (s *Store[T]) lockBriefly() (unlock func(), err error) {
	for deadline := time.Now().Add(briefWait); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		unlock, err = s.flock(syscall.LOCK_EX | syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return unlock, err
		}
	}
	return nil, &fs.PathError{Op: "lock", Path: s.dir, Err: errLocked}
}

func (s *Store[T]) flock(how int) (unlock func(), err error) {
	fd, err := syscall.Open(s.dir, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: s.dir, Err: err}
	}
	unlock = func() { _ = syscall.Close(fd) }
	for {
		err = syscall.Flock(fd, how)
		if !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	if err != nil {
		unlock()
		return nil, &fs.PathError{Op: "lock", Path: s.dir, Err: err}
	}
	return unlock, nil
}

func (s *Store[T]) entries() ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(s.dir)
	if absent(err) {
		return nil, nil
	}
	return entries, err
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func remove(path string) error {
	if err := os.Remove(path); err != nil && !absent(err) {
		return err
	}
	return nil
}
