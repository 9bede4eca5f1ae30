package agent

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/owned"
)

// lockNode keeps a second daemon off the node.
func lockNode(dataDir string) (unlock func(), err error) {
	if err := os.MkdirAll(owned.RunDir(dataDir), 0o700); err != nil {
		return nil, fmt.Errorf("creating the run folder (podwayd must run as root): %w", err)
	}
	lock, err := os.OpenFile(owned.DaemonLock(dataDir), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if locked := TryLock(lock, 3*time.Second); !locked {
		_ = lock.Close()
		return nil, fmt.Errorf("another podwayd works with %s; stop it first", dataDir)
	}
	return func() { _ = lock.Close() }, nil
}

// TryLock takes the daemon's lock. It keeps trying, since a daemon that was just stopped may take a moment to end.
func TryLock(lock *os.File, patience time.Duration) (locked bool) {
	deadline := time.Now().Add(patience)
	for {
		err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil || time.Now().After(deadline) {
			return err == nil
		}
		time.Sleep(20 * time.Millisecond)
	}
}
