package takeover

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/atomicfile"
)

type conflist struct {
	foreign.Conflist
	path string
	data []byte
}

// findConflists returns a network's configs, in the order that a runtime prefers them.
func findConflists(network *foreign.Driver, confDir string) (found []conflist) {
	for _, dir := range slices.Compact(append([]string{confDir}, network.ConfDirs...)) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if !slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(path)) {
				continue
			}
			data, _ := os.ReadFile(path)
			if parsed, ok := network.ParseConflist(entry.Name(), data); ok {
				found = append(found, conflist{parsed, path, data})
			}
		}
	}
	return found
}

// retireConflists moves the network's configs to the data folder. Podway's is in place by now, so the runtime is
// never without one, which would make the node NotReady.
func retireConflists(folders feature.Folders, records *recordFile, own string) error {
	for _, found := range findConflists(records.get().network, folders.CNIConf) {
		if err := retire(found, records, own); err != nil {
			return fmt.Errorf("moving %s to %s: %w", found.path, records.dir, err)
		}
		slog.Info("moved the other network's config", "from", found.path, "to", records.dir)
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
	if chained, added := foreign.CarryOver(found.data, podways); added {
		if _, err := atomicfile.Write(own, chained, 0o644); err != nil {
			return err
		}
	}
	return os.Remove(found.path)
}

// restoreConflists puts the network's configs back, with the plugins that were chained to Podway's meanwhile.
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
		chained, _ := foreign.CarryOver(podways, saved)
		if _, err := atomicfile.Write(path, chained, 0o644); err != nil {
			return err
		}
	}
	return nil
}
