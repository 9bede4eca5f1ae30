package wireguard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/podway/podway/internal/atomicfile"
)

const keyMode = 0o600

// keyPath returns the place of the node's private key, which is in base64 as wg(8) writes it.
func keyPath(dataDir string) string { return filepath.Join(dataDir, "wireguard.key") }

// loadKey makes the key if there is none.
func loadKey(path string) (wgtypes.Key, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		key, err := wgtypes.GeneratePrivateKey()
		if err != nil {
			return key, err
		}
		return key, storeKey(path, key)
	}
	if err != nil {
		return wgtypes.Key{}, fmt.Errorf("reading the WireGuard key: %w", err)
	}
	key, err := wgtypes.ParseKey(strings.TrimSpace(string(data)))
	if err != nil { // not passed on, in case it quotes the key
		return key, fmt.Errorf("%s does not hold a WireGuard key; delete it, and the daemon makes a new one", path)
	}
	return key, os.Chmod(path, keyMode)
}

func storeKey(path string, key wgtypes.Key) error {
	_, err := atomicfile.Write(path, []byte(key.String()+"\n"), keyMode)
	return err
}
