package feature

import (
	"errors"
	"io/fs"
	"os"

	"github.com/podway/podway/daemon/internal/kernel/device"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/kernel/nft"
)

// RemoveTable deletes one of Podway's nftables tables, for a feature's Remove.
func RemoveTable(name string) (removed []string, err error) {
	table := nft.NewWriter(name)
	defer table.Close()
	existed, err := table.Delete()
	if !existed {
		return nil, err
	}
	return []string{"nftables table inet " + name}, nil
}

// RemoveFiles deletes files, and what a crash while writing them left, for a feature's Remove.
func RemoveFiles(paths ...string) (removed []string, err error) {
	for _, final := range paths {
		for _, path := range []string{final, atomicfile.Temp(final)} {
			// On a read-only mount, removing fails even for a file that is not there.
			if _, statErr := os.Lstat(path); errors.Is(statErr, fs.ErrNotExist) {
				continue
			}
			if removeErr := os.Remove(path); removeErr != nil {
				err = errors.Join(err, removeErr)
				continue
			}
			removed = append(removed, "file "+path)
		}
	}
	return removed, err
}

// RemoveLink deletes one of Podway's links, and with it its routes and programs, for a feature's Remove.
func RemoveLink(name string) (removed []string, err error) {
	links, err := device.Open("")
	if err != nil {
		return nil, err
	}
	defer links.Close()
	existed, err := links.Remove(name)
	if !existed {
		return nil, err
	}
	return []string{"link " + name}, nil
}
