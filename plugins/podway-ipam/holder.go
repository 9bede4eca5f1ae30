package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/podway/podway/ipam"
)

// holder is the namespace that a lease was given to. This plugin owns no link
// by which it could tell whether a pod still runs.
type holder struct {
	BootID string `json:"bootID"`
	Netns  string `json:"netns"`
	// Inode is zero if the path led nowhere, as when a script reserves addresses.
	Inode uint64 `json:"inode,omitempty"`
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

func inodeOf(path string) (uint64, error) {
	var stat syscall.Stat_t
	err := syscall.Stat(path, &stat)
	return stat.Ino, err
}

func holderAt(path string) holder {
	path, _ = filepath.Abs(path)
	inode, _ := inodeOf(path)
	return holder{bootID(), path, inode}
}

// gone errs on the side of keeping a lease.
func (h holder) gone(boot string) bool {
	if boot != "" && h.BootID != "" && h.BootID != boot {
		return true
	}
	inode, err := inodeOf(h.Netns)
	return h.Inode != 0 && (errors.Is(err, fs.ErrNotExist) || err == nil && inode != h.Inode)
}

// withRoom runs try, and again after reclaiming if a lease is in its way.
func withRoom(store *ipam.Store[holder], try func() error) error {
	err := try()
	if !errors.Is(err, ipam.ErrFull) && !errors.Is(err, ipam.ErrTaken) && !errors.Is(err, ipam.ErrLeased) {
		return err
	}
	boot := bootID()
	err = store.Prune(func(key ipam.Key, lease *ipam.Lease[holder]) bool {
		if lease != nil {
			return lease.Detail.gone(boot)
		}
		// A power cut leaves empty files. Other damage says nothing of the pod.
		written, err := store.Written(key)
		return err == nil && written.Before(bootTime())
	})
	if err != nil {
		return err
	}
	return try()
}

func bootTime() time.Time {
	var info syscall.Sysinfo_t
	if syscall.Sysinfo(&info) != nil {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(info.Uptime) * time.Second)
}
