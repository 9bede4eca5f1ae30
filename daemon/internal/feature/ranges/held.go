package ranges

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/atomicfile"
)

// heldFile lists the extra ranges that may have pods. It is a file of its own, so
// that it outlasts a rollback to a release that writes node.json without them.
type heldFile struct {
	Version int            `json:"version"`
	Ranges  []netip.Prefix `json:"ranges"`
}

func heldPath(dataDir string) string { return filepath.Join(dataDir, "extra-ranges.json") }

func readHeld(dataDir string) (plan.Ranges, error) {
	held := plan.Ranges{}
	data, err := os.ReadFile(heldPath(dataDir))
	if errors.Is(err, fs.ErrNotExist) {
		return held, nil
	}
	var file heldFile
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w; delete it if all this node's pods are in ranges that its Node lists",
			heldPath(dataDir), err)
	}
	for _, r := range file.Ranges {
		held[r] = true
	}
	return held, nil
}

func writeHeld(dataDir string, held plan.Ranges) error {
	data, err := json.Marshal(heldFile{Version: 1, Ranges: slices.SortedFunc(maps.Keys(held), netip.Prefix.Compare)})
	if err != nil {
		return err
	}
	_, err = atomicfile.Write(heldPath(dataDir), append(data, '\n'), 0o644)
	return err
}
