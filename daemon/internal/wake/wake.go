// Package wake lets one goroutine rouse another, or hand it a value, without waiting for it.
package wake

// Signal is received from by one loop. Many raises before it looks count as one.
type Signal chan struct{}

// New returns a signal that is not raised.
func New() Signal { return make(Signal, 1) }

// Raise does not block.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
