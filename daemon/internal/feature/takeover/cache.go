package takeover

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// readCache returns what the runtime remembers of finished ADDs. Not every runtime does.
func readCache(layout foreign.Layout) map[ipam.Owner]foreign.Cached {
	cache := map[ipam.Owner]foreign.Cached{}
	for _, dir := range layout.CacheDirs() {
		for _, network := range []string{owned.Network, layout.Network} {
			paths, _ := filepath.Glob(filepath.Join(dir, network+"-*"))
			for _, path := range paths {
				data, _ := os.ReadFile(path)
				if cached, ok := foreign.ParseCached(data); ok {
					cached.Written = modified(path)
					cache[cached.Owner()] = cached
				}
			}
		}
	}
	return cache
}

func modified(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// refileCached files the runtime's records of some pods under another network. CRI-O sends DEL to the network that
// the record names. containerd sends it to the current one, and removes only a record of that name.
func refileCached(layout foreign.Layout, pods []attachment.Record, from, to string) error {
	for _, dir := range layout.CacheDirs() {
		for _, pod := range pods {
			suffix := "-" + pod.ContainerID + "-" + pod.IfName
			if err := refile(filepath.Join(dir, from+suffix), filepath.Join(dir, to+suffix), to); err != nil {
				return fmt.Errorf("telling the runtime that pod %s is of the network %s: %w", pod.Pod, to, err)
			}
		}
	}
	return nil
}

// refile writes before it removes. If it is killed in between, CRI-O sends DEL to both networks.
func refile(oldPath, newPath, network string) error {
	data, err := os.ReadFile(oldPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	data, ok := foreign.Refiled(data, network)
	if !ok {
		return nil // the runtime cannot read it either
	}
	if _, err := atomicfile.Write(newPath, data, 0o600); err != nil {
		return err
	}
	err = os.Remove(oldPath)
	if errors.Is(err, fs.ErrNotExist) { // a DEL has ended meanwhile
		return os.RemoveAll(newPath)
	}
	return err
}
