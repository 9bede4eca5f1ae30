package testkit

import "testing"

// For returns the same server with its failures going to a subtest. A parallel
// subtest that fails its parent ends the whole run in a panic.
func (a *APIServer) For(t testing.TB) *APIServer {
	bound := *a
	bound.t = t
	return &bound
}
