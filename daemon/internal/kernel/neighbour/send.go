package neighbour

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// Send puts frames on the link with the given index.
func Send(link int, frames []Frame) error {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	// Closing a packet socket waits for the kernel's grace period.
	defer func() { go unix.Close(socket) }()
	for _, f := range frames {
		kind := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, f.Kind))
		to := &unix.SockaddrLinklayer{Ifindex: link, Protocol: kind, Halen: uint8(len(f.MAC))}
		copy(to.Addr[:], f.MAC)
		if err := unix.Sendto(socket, f.Payload, 0, to); err != nil {
			return err
		}
	}
	return nil
}
