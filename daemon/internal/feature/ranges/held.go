package ranges

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/statefile"
)

// storedRanges are the extra ranges that may have pods.
type storedRanges struct {
	Ranges []netip.Prefix `json:"ranges"`
}

func heldFile(dataDir string) statefile.File[storedRanges] {
	return statefile.File[storedRanges]{Path: filepath.Join(dataDir, "extra-ranges.json"), Version: 1, Mode: 0o644}
}

func readHeld(dataDir string) (plan.Ranges, error) {
	var stored storedRanges
	_, err := heldFile(dataDir).Read(&stored)
	if errors.Is(err, statefile.ErrDamaged) {
		return nil, fmt.Errorf("%w; delete it if all this node's pods are in ranges that its Node lists", err)
	}
	held := plan.Ranges{}
	for _, r := range stored.Ranges {
		held[r] = true
	}
	return held, err
}

func writeHeld(dataDir string, held plan.Ranges) error {
	_, err := heldFile(dataDir).Write(storedRanges{slices.SortedFunc(maps.Keys(held), netip.Prefix.Compare)})
	return err
}
