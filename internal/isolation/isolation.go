// Package isolation stores which pods "podwayctl isolate" has cut off on this
// node. podwayctl and the daemon write the list, and the plugin reads it.
package isolation

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/statefile"
)

const fileName = "isolated.json"

// ErrNotDurable is the cause when the list was stored, but only until the node reboots.
var ErrNotDurable = errors.New("the list of isolated pods will not outlive a reboot")

// Entry is one isolated pod.
type Entry struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// UID identifies the pod in all its sandboxes. If the runtime gave none, ContainerID identifies one sandbox.
	UID         string    `json:"uid,omitempty"`
	ContainerID string    `json:"containerID,omitempty"`
	Since       time.Time `json:"since"`
	// AbsentSince is set while the pod has no sandbox on the node.
	AbsentSince time.Time `json:"absentSince,omitzero"`
}

// Covers reports whether a sandbox belongs to the entry's pod.
func (e Entry) Covers(pod netconf.Pod, containerID string) bool {
	return e.ContainerID == containerID ||
		e.UID != "" && e.UID == pod.UID && e.Namespace == pod.Namespace && e.Name == pod.Name
}

// List is the isolated pods of a node.
type List []Entry

// Covers reports whether a sandbox belongs to one of the pods.
func (l List) Covers(pod netconf.Pod, containerID string) bool {
	return slices.ContainsFunc(l, func(e Entry) bool { return e.Covers(pod, containerID) })
}

type stored struct {
	Pods List `json:"pods"`
}

func file(path string) statefile.File[stored] {
	return statefile.File[stored]{Path: path, Version: 1, Mode: 0o600}
}

// Paths returns the list's two copies. The first is in memory, so that a pod which fills the disk can
// still be isolated. The second outlives a reboot, and counts only when the first is missing.
func Paths(dataDir string) []string {
	return []string{filepath.Join(owned.RunDir(dataDir), fileName), filepath.Join(dataDir, fileName)}
}

// Read returns the list. It fails for a file of a newer format.
func Read(dataDir string) (List, error) {
	for _, path := range Paths(dataDir) {
		var s stored
		exists, err := file(path).Read(&s)
		if errors.Is(err, statefile.ErrDamaged) {
			return nil, fmt.Errorf("%w; delete it, and isolate its pods again", err)
		}
		if exists {
			return s.Pods, err
		}
	}
	return nil, nil
}

// Write replaces a list that Read has returned. An empty list leaves no file.
func Write(dataDir string, list List) error {
	paths := Paths(dataDir)
	if len(list) == 0 {
		return remove(paths)
	}
	if _, err := file(paths[0]).Write(stored{list}); err != nil {
		return err
	}
	if _, err := file(paths[1]).Write(stored{list}); err != nil {
		return fmt.Errorf("%w: %w", ErrNotDurable, err)
	}
	return nil
}

func remove(paths []string) error {
	for _, path := range slices.Backward(paths) {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
