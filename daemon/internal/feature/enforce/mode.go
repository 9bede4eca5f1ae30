package enforce

import (
	"errors"
	"strconv"
)

// mode is the value of --network-policy.
type mode string

const (
	modeOn     mode = "true"
	modeOff    mode = "false"
	modeDryRun mode = "dry-run"
)

func (m *mode) String() string { return string(*m) }
func (m *mode) Type() string   { return "true|false|dry-run" }

// Set takes every spelling that a boolean flag does.
func (m *mode) Set(text string) error {
	if mode(text) == modeDryRun {
		*m = modeDryRun
		return nil
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		return errors.New("it must be true, false or dry-run")
	}
	*m = mode(strconv.FormatBool(on))
	return nil
}
