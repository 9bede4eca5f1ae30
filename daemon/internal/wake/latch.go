package wake

import "sync"

// Latch is something that happens once, and that others can wait for. It is safe for concurrent use.
type Latch struct {
	once   sync.Once
	opened chan struct{}
}

// NewLatch returns a latch that is not open.
func NewLatch() *Latch { return &Latch{opened: make(chan struct{})} }

// Open releases all who wait, now and later.
func (l *Latch) Open() { l.once.Do(func() { close(l.opened) }) }

// Opened is closed by Open.
func (l *Latch) Opened() <-chan struct{} { return l.opened }

// IsOpen reports whether Open was called.
func (l *Latch) IsOpen() bool {
	select {
	case <-l.opened:
		return true
	default:
		return false
	}
}
