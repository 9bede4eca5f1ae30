// Package lab builds networks out of namespaces, for the tests and the demo.
// All of it lives inside outer network, mount and PID namespaces, so no packet
// can leave and nothing outlives the process.
package lab

import (
	"os"
	"time"
)

// T is the part of testing.TB that the lab needs.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	TempDir() string
}

// Patience bounds every wait. It is generous, as nothing here measures speed.
// PODWAY_LAB_PATIENCE, a duration, raises it for an emulated machine.
var Patience = func() time.Duration {
	asked, _ := time.ParseDuration(os.Getenv("PODWAY_LAB_PATIENCE"))
	return max(asked, time.Minute)
}()

// Eventually waits until check returns nil, and fails with its last error otherwise.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	Within(t, Patience, what, check)
}

// Within is Eventually for what takes much CPU time, and so much longer on a busy machine.
func Within(t T, patience time.Duration, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 2 * time.Millisecond; ; pause = min(pause*3/2, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waiting until %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

// Must fails on an error.
func Must(t T, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}
