package kernelwatch

import "sync"

// handlers are those of one kind of event. They are safe for concurrent use.
type handlers[T any] struct {
	mu   sync.Mutex
	list []func(T)
}

func (h *handlers[T]) add(handler func(T)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.list = append(h.list, handler)
}

func (h *handlers[T]) tell(event T) {
	h.mu.Lock()
	list := h.list
	h.mu.Unlock()
	for _, handler := range list {
		handler(event)
	}
}
