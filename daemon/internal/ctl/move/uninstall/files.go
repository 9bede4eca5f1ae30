//go:build linux

package uninstall

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/calllog"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

// state removes files by name, since the data folder may be one that others use too.
func (r *removal) state() error {
	store := filepath.Join(r.DataDir, owned.StoreFolder)
	var err error
	if leases := filepath.Join(store, "networks"); exists(leases) {
		err = os.RemoveAll(leases)
		if err == nil {
			r.note("folder %s", leases)
		}
	}
	err = errors.Join(err,
		r.files(filepath.Join(store, "format"), nodestate.Path(r.DataDir)),
		r.files(calllog.Files(r.DataDir)...),
		r.files(attachment.Open(r.DataDir).LockPath(), owned.GateSocket(r.DataDir), owned.StatusSocket(r.DataDir),
			owned.DaemonLock(r.DataDir)))
	for _, dir := range []string{store, r.DataDir, owned.RunDir(r.DataDir), owned.RunDir(owned.DataDir)} {
		// This fails for one that holds foreign files or is a mount point, and that one stays.
		if err := unix.Rmdir(dir); err == nil {
			r.note("folder %s", dir)
		}
	}
	return err
}

func (r *removal) files(paths ...string) error {
	removed, err := feature.RemoveFiles(paths...)
	r.removed = append(r.removed, removed...)
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
