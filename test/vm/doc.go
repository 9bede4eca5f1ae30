// Package vm holds the tests that need a kernel of their own: its modules, or
// its first network namespace. "make test-vm" runs them.
package vm
