// Package statefile reads and writes a JSON file that has a format version. It touches only that file.
package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"github.com/podway/podway/internal/atomicfile"
)

// The causes that callers tell apart.
var (
	ErrNewer   = errors.New("written by a newer Podway; upgrade this node again")
	ErrDamaged = errors.New("damaged")
)

// File holds one object: the fields of the struct T, and the key "version".
type File[T any] struct {
	Path string
	// Version is the newest format that this release knows, and the one that it writes.
	Version int
	Mode    fs.FileMode
}

// Read fills in the state, and reports whether the file exists. After an error the state is as it was.
func (f File[T]) Read(state *T) (exists bool, err error) {
	data, err := os.ReadFile(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return true, err
	}
	if err := f.refuseNewer(data); err != nil {
		return true, err
	}
	read := *state
	if err := json.Unmarshal(data, &read); err != nil {
		return true, fmt.Errorf("%s is %w: %w", f.Path, ErrDamaged, err)
	}
	*state = read
	return true, nil
}

// Write replaces the file durably, and reports whether that changed it. It leaves a newer format untouched.
func (f File[T]) Write(state T) (changed bool, err error) {
	old, _ := os.ReadFile(f.Path) // what cannot be read is replaced
	if err := f.refuseNewer(old); err != nil {
		return false, err
	}
	data, err := f.encode(state)
	if err != nil {
		return false, fmt.Errorf("encoding %s: %w", f.Path, err)
	}
	return atomicfile.Write(f.Path, append(data, '\n'), f.Mode)
}

func (f File[T]) encode(state T) ([]byte, error) {
	data, err := json.Marshal(state)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	fields["version"] = json.RawMessage(strconv.Itoa(f.Version))
	return json.MarshalIndent(fields, "", "  ")
}

func (f File[T]) refuseNewer(data []byte) error {
	var header struct {
		Version int `json:"version"`
	}
	_ = json.Unmarshal(data, &header) // a damaged file has no version
	if header.Version > f.Version {
		return fmt.Errorf("%s has format %d: %w", f.Path, header.Version, ErrNewer)
	}
	return nil
}
