// Package hostcheck says whether a machine has what Podway needs. It only reads files, and so loads no module.
package hostcheck

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// Verdict is what a result means for Podway.
type Verdict string

// The verdicts.
const (
	OK Verdict = "ok"
	// Warning is something that costs a feature, or that could not be read.
	Warning Verdict = "warning"
	// Problem is something that keeps pods from getting a network.
	Problem Verdict = "problem"
)

// Result is the outcome of one check.
type Result struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Found   string  `json:"found"`
	Remedy  string  `json:"remedy,omitempty"`
}

// Host is a machine, and the settings that podwayd would have there.
type Host struct {
	// Root is the machine's files, /proc and /sys among them.
	Root                                 fs.FS
	CNIConfDir, CNIBinDir                string
	VXLANPort, WireGuardPort, HealthPort uint16
}

// Check runs all checks.
func (h Host) Check() []Result {
	return slices.Concat(h.kernel(), h.runtime(), h.ports(), h.networkManagers())
}

// Fails reports whether a result is a Problem.
func Fails(results []Result) bool {
	return slices.ContainsFunc(results, func(r Result) bool { return r.Verdict == Problem })
}

// These three take absolute paths.

func (h Host) exists(name string) bool {
	_, err := fs.Stat(h.Root, path.Clean(name)[1:])
	return err == nil
}

func (h Host) read(name string) (string, error) {
	data, err := fs.ReadFile(h.Root, path.Clean(name)[1:])
	return string(data), err
}

func (h Host) glob(patterns ...string) (names []string) {
	for _, pattern := range patterns {
		matches, _ := fs.Glob(h.Root, strings.TrimPrefix(pattern, "/"))
		for _, match := range matches {
			names = append(names, "/"+match)
		}
	}
	return names
}
