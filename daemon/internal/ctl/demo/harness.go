package demo

import (
	"fmt"
	"os"
	"slices"
)

// harness is the lab's T outside a test.
type harness struct {
	cleanups []func()
	failed   bool
}

type abort struct{ error }

// do runs f and returns the error with which the lab ended it.
func (h *harness) do(f func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case abort:
			err = cause.error
			for _, cleanup := range slices.Backward(h.cleanups) {
				cleanup() // prints the daemons' logs
			}
		default:
			panic(cause)
		}
	}()
	f()
	return nil
}

func (h *harness) Helper()          {}
func (h *harness) Failed() bool     { return h.failed }
func (h *harness) Cleanup(f func()) { h.cleanups = append(h.cleanups, f) }

func (h *harness) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (h *harness) Fatalf(format string, args ...any) {
	h.failed = true
	panic(abort{fmt.Errorf(format, args...)})
}

func (h *harness) TempDir() string {
	dir, err := os.MkdirTemp("", "")
	if err != nil {
		h.Fatalf("making a folder: %v", err)
	}
	return dir
}
