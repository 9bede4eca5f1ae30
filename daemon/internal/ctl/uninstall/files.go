package uninstall

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/install"
	"github.com/podway/podway/daemon/internal/feature/wireguard"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/calllog"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

func (r *removal) plugins() error {
	plugins := install.Plugins{From: r.PluginDir, To: r.CNIBinDir}
	return r.files(slices.Concat([]string{install.Conflist{Dir: r.CNIConfDir}.Path()}, plugins.Installed())...)
}

// state removes files by name, since the data folder may be one that others use too.
func (r *removal) state() error {
	store := filepath.Join(r.DataDir, owned.StoreFolder)
	var err error
	if leases := filepath.Join(store, "networks"); exists(leases) {
		if err = os.RemoveAll(leases); err == nil {
			r.note("folder %s", leases)
		}
	}
	err = errors.Join(err,
		r.files(filepath.Join(store, "format"), nodestate.Path(r.DataDir), wireguard.KeyPath(r.DataDir)),
		r.files(calllog.Files(r.DataDir)...),
		r.files(attachment.Open(r.DataDir).LockPath(), owned.GateSocket(r.DataDir), owned.StatusSocket(r.DataDir),
			owned.DaemonLock(r.DataDir)))
	for _, dir := range []string{store, r.DataDir, owned.RunDir(r.DataDir), owned.RunDir(owned.DataDir)} {
		// This fails for one that holds foreign files or is a mount point, and that one stays.
		if unix.Rmdir(dir) == nil {
			r.note("folder %s", dir)
		}
	}
	return err
}

func (r *removal) files(paths ...string) (err error) {
	for _, path := range paths {
		for _, path := range []string{path, atomicfile.Temp(path)} {
			if !exists(path) {
				continue
			}
			if removeErr := os.Remove(path); removeErr != nil {
				err = errors.Join(err, removeErr)
			} else {
				r.note("file %s", path)
			}
		}
	}
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
