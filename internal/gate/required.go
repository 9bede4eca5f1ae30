package gate

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/podway/podway/internal/owned"
)

// marker is an empty file that says what nodestate.State.WaitForPolicy says.
// That flag survives a reboot, and this file can be made when the data folder is full.
func marker(dataDir string) string { return filepath.Join(owned.RunDir(dataDir), "wait-for-policy") }

// SetRequired says whether ADD has to Ask, whatever the node's state says.
func SetRequired(dataDir string, required bool) error {
	if !required {
		err := os.Remove(marker(dataDir))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	if err := os.MkdirAll(owned.RunDir(dataDir), 0o755); err != nil {
		return err
	}
	return os.WriteFile(marker(dataDir), nil, 0o600)
}

// Required reports what SetRequired last said since the node started.
func Required(dataDir string) bool {
	_, err := os.Lstat(marker(dataDir))
	return err == nil
}
