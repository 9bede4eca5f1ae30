package flannel

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/flannel"
	"github.com/podway/podway/internal/atomicfile"
)

// k3sConfDir is where k3s keeps the conflist of the flannel that runs inside it.
const k3sConfDir = "/var/lib/rancher/k3s/agent/etc/cni/net.d"

type conflist struct {
	flannel.Conflist
	path string
	data []byte
}

// findConflists returns flannel's configs, and Canal's, in the order that a runtime prefers them.
func findConflists(confDir string) (found []conflist) {
	for _, dir := range slices.Compact([]string{confDir, k3sConfDir}) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if !slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(path)) {
				continue
			}
			data, _ := os.ReadFile(path)
			parsed, isFlannel := flannel.ParseConflist(data)
			named := strings.Contains(entry.Name(), Name) || strings.Contains(entry.Name(), "canal")
			if isFlannel || named && parsed.Plugin != "" {
				found = append(found, conflist{parsed, path, data})
			}
		}
	}
	return found
}

// retireConflists moves flannel's configs to the data folder. Podway's is in place by now, so the runtime is
// never without one, which would make the node NotReady.
func retireConflists(folders feature.Folders, records *recordFile, own string) error {
	for _, found := range findConflists(folders.CNIConf) {
		if err := retire(found, records, own); err != nil {
			return fmt.Errorf("moving %s to %s: %w", found.path, records.dir, err)
		}
		slog.Info("moved flannel's config", "from", found.path, "to", records.dir)
	}
	return nil
}

func retire(found conflist, records *recordFile, own string) error {
	if _, err := atomicfile.Write(records.saved(found.path), found.data, 0o644); err != nil {
		return err
	}
	err := records.update(func(r *record) {
		if !slices.Contains(r.Conflists, found.path) {
			r.Conflists = append(slices.Clip(r.Conflists), found.path)
		}
	})
	if err != nil {
		return err
	}
	podways, err := os.ReadFile(own)
	if err != nil {
		return err
	}
	if chained, added := flannel.CarryOver(found.data, podways); added {
		if _, err := atomicfile.Write(own, chained, 0o644); err != nil {
			return err
		}
	}
	return os.Remove(found.path)
}

// restoreConflists puts flannel's configs back, with the plugins that were chained to Podway's meanwhile.
func restoreConflists(records *recordFile, own string) error {
	podways, _ := os.ReadFile(own) // an earlier run has removed it
	for _, path := range records.get().Conflists {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		saved, err := os.ReadFile(records.saved(path))
		if err != nil {
			return err
		}
		chained, _ := flannel.CarryOver(podways, saved)
		if _, err := atomicfile.Write(path, chained, 0o644); err != nil {
			return err
		}
	}
	return nil
}
