package fastpath

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// mirror is what has been written to an eBPF map.
type mirror[K, V comparable] struct{ written map[K]V }

// write makes the map equal to want. What does not fit is left out, and so takes the normal path.
func (m *mirror[K, V]) write(to *ebpf.Map, want map[K]V) error {
	if m.written == nil {
		m.written = map[K]V{}
	}
	for key := range m.written {
		if _, keep := want[key]; keep {
			continue
		}
		err := to.Delete(key)
		if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return fmt.Errorf("deleting from the eBPF map %s: %w", to, err)
		}
		delete(m.written, key)
	}
	for key, value := range want {
		if old, ok := m.written[key]; ok && old == value {
			continue
		}
		err := to.Put(key, value)
		if errors.Is(err, unix.E2BIG) || errors.Is(err, unix.ENOSPC) {
			continue
		}
		if err != nil {
			return fmt.Errorf("writing to the eBPF map %s: %w", to, err)
		}
		m.written[key] = value
	}
	return nil
}
