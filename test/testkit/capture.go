package testkit

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
)

// Capture records the frames on every link of a host or LAN.
type Capture struct {
	t      lab.T
	fd     int
	frames []Frame
}

// Frame is an Ethernet frame.
type Frame []byte

// StartCapture starts recording.
func StartCapture(t lab.T, h *lab.Host) *Capture {
	t.Helper()
	c := &Capture{t: t}
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	lab.Must(t, "opening a packet socket", h.Do(func() (err error) {
		c.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(all))
		return err
	}))
	t.Cleanup(func() { _ = unix.Close(c.fd) })
	if err := unix.SetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 256<<20); err != nil {
		_ = unix.SetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 256<<20)
	}
	return c
}

// Count returns how many frames so far match. It fails if any frame was missed.
func (c *Capture) Count(match func(Frame) bool) (count int) {
	c.t.Helper()
	for buf := make([]byte, 1<<17); ; {
		n, err := unix.Read(c.fd, buf)
		if errors.Is(err, unix.EAGAIN) {
			break
		} else if err == nil {
			c.frames = append(c.frames, bytes.Clone(buf[:n]))
		}
	}
	stats, err := unix.GetsockoptTpacketStats(c.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil || stats.Drops > 0 {
		c.t.Fatalf("the capture is incomplete: %+v, %v", stats, err)
	}
	for _, f := range c.frames {
		if match(f) {
			count++
		}
	}
	return count
}

// HasPayload reports whether the frame holds what the lab's clients send.
func (f Frame) HasPayload() bool { return bytes.Contains(f, []byte(lab.Payload)) }

// Addrs returns the outermost IP addresses, which are zero in other frames.
func (f Frame) Addrs() (source, dest netip.Addr) {
	const header = 14
	switch {
	case len(f) >= header+20 && binary.BigEndian.Uint16(f[12:]) == unix.ETH_P_IP:
		return netip.AddrFrom4([4]byte(f[header+12:])), netip.AddrFrom4([4]byte(f[header+16:]))
	case len(f) >= header+40 && binary.BigEndian.Uint16(f[12:]) == unix.ETH_P_IPV6:
		return netip.AddrFrom16([16]byte(f[header+8:])), netip.AddrFrom16([16]byte(f[header+24:]))
	}
	return source, dest
}

// From matches frames whose outermost source lies in a prefix.
func From(p netip.Prefix) func(Frame) bool {
	return func(f Frame) bool {
		source, _ := f.Addrs()
		return p.Contains(source)
	}
}
