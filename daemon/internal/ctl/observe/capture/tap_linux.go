package capture

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/fastpath"
)

const (
	snapLength = 256 << 10
	bufferSize = 8 << 20
	chunkSize  = 1 << 20
	// renewal is how often the fast path is told again, since a new daemon brings new programs.
	renewal = 100 * time.Millisecond
	// revealTime is how long the fast path goes on after a capture was killed.
	revealTime = 10 * time.Second
)

// Tap is a running capture.
type Tap struct {
	// mu keeps Close from taking the socket away under Read.
	mu     sync.Mutex
	socket int
	frame  []byte
	// pending is the stream's header, until the first Read.
	pending []byte
	// revealing ends with the error that stopped the renewals.
	revealing context.Context
	stop      context.CancelCauseFunc
}

// Open starts to capture on a pod's veth. Every packet after it returns is in the capture.
func Open(link string) (*Tap, error) {
	veth, err := net.InterfaceByName(link)
	if err != nil {
		return nil, fmt.Errorf("finding the pod's link %s: %w", link, err)
	}
	if err := fastpath.Reveal(veth.Index, revealTime); err != nil {
		return nil, err
	}
	time.Sleep(fastpath.LongestTick)
	socket, err := listen(veth.Index)
	if err != nil {
		return nil, fmt.Errorf("capturing on %s, which takes root: %w", link, err)
	}
	t := &Tap{socket: socket, frame: make([]byte, snapLength), pending: fileHeader()}
	t.revealing, t.stop = context.WithCancelCause(context.Background())
	go t.renew(veth.Index)
	return t, nil
}

func listen(index int) (int, error) {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	everything := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	wait := unix.NsecToTimeval(renewal.Nanoseconds())
	err = errors.Join(
		unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, bufferSize),
		unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TIMESTAMP_NEW, 1),
		unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &wait),
		unix.Bind(socket, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: index}),
	)
	if err != nil {
		_ = unix.Close(socket)
	}
	return socket, err
}

func (t *Tap) renew(veth int) {
	for t.revealing.Err() == nil {
		time.Sleep(renewal)
		err := fastpath.Reveal(veth, revealTime)
		if err != nil && !errors.Is(err, unix.ENODEV) {
			t.stop(err)
		}
	}
}

// Read waits a moment for a packet, and returns all that have come.
func (t *Tap) Read() (Chunk, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	chunk := Chunk{Pcap: t.pending}
	t.pending = nil
	control := make([]byte, 64)
	for flags := unix.MSG_TRUNC; len(chunk.Pcap) < chunkSize; flags |= unix.MSG_DONTWAIT {
		length, controlLength, _, _, err := unix.Recvmsg(t.socket, t.frame, control, flags)
		if errors.Is(err, unix.ENETDOWN) { // the kernel says so before it hands out the last packets
			continue
		}
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			chunk.Ended = len(chunk.Pcap) == 0 && t.linkIsGone()
			break
		}
		if err != nil {
			return chunk, fmt.Errorf("reading packets: %w", err)
		}
		chunk.Pcap = appendPacket(chunk.Pcap, control[:controlLength], t.frame[:min(length, snapLength)], length)
	}
	statistics, err := unix.GetsockoptTpacketStats(t.socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return chunk, err
	}
	chunk.Dropped = statistics.Drops
	return chunk, context.Cause(t.revealing)
}

func (t *Tap) linkIsGone() bool {
	addr, _ := unix.Getsockname(t.socket)
	link, ok := addr.(*unix.SockaddrLinklayer)
	return !ok || link.Ifindex <= 0
}

// Close ends the capture.
func (t *Tap) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stop(nil)
	_ = unix.Close(t.socket)
	t.socket = -1
}

func appendWords(b []byte, words ...uint32) []byte {
	for _, word := range words {
		b = binary.LittleEndian.AppendUint32(b, word)
	}
	return b
}

func fileHeader() []byte {
	const magic, version, ethernet = 0xa1b2c3d4, 2 | 4<<16, 1
	return appendWords(nil, magic, version, 0, 0, snapLength, ethernet)
}

// appendPacket takes the time from the one control message, which holds seconds and microseconds.
func appendPacket(pcap, control, frame []byte, length int) []byte {
	var stamp [2]int64
	_, _ = binary.Decode(control[min(unix.CmsgLen(0), len(control)):], binary.NativeEndian, &stamp)
	pcap = appendWords(pcap, uint32(stamp[0]), uint32(stamp[1]), uint32(len(frame)), uint32(length))
	return append(pcap, frame...)
}
