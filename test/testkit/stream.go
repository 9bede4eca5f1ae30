package testkit

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/podway/podway/internal/lab"
)

// StreamPace is the pause between a Stream's packets.
const StreamPace = 2 * time.Millisecond

// Stream is numbered UDP packets to an echo server, for counting losses.
type Stream struct {
	t              lab.T
	conn           net.Conn
	stop           atomic.Bool
	done           chan struct{}
	sent, received atomic.Uint32
	// latest is the highest number that came back.
	latest atomic.Uint32
}

// StartStream returns once the first packets have come back.
func StartStream(t lab.T, from *lab.Host, to netip.Addr) *Stream {
	t.Helper()
	session, err := from.Dial(lab.UDP, netip.AddrPortFrom(to, lab.EchoPort), lab.Patience)
	lab.Must(t, "starting a stream", err)
	_ = session.SetDeadline(time.Time{})
	s := &Stream{t: t, conn: session.Conn, done: make(chan struct{})}
	t.Cleanup(func() { s.stop.Store(true); _ = s.conn.Close() })
	go s.receive()
	go func() {
		defer close(s.done)
		for ; !s.stop.Load(); time.Sleep(StreamPace) {
			// At most a socket buffer's worth is under way, so a busy machine loses none.
			const window = 64
			for began := time.Now(); s.sent.Load()-s.latest.Load() > window &&
				time.Since(began) < 500*time.Millisecond; {
				time.Sleep(StreamPace)
			}
			s.send()
		}
	}()
	s.Flow()
	return s
}

func (s *Stream) send() { _, _ = s.conn.Write(binary.BigEndian.AppendUint32(nil, s.sent.Add(1))) }

func (s *Stream) receive() {
	for buf := make([]byte, 128); ; {
		n, err := s.conn.Read(buf)
		if err == nil && n > 4 {
			s.received.Add(1)
			s.latest.Store(max(s.latest.Load(), binary.BigEndian.Uint32(buf[n-4:])))
		} else if errors.Is(err, net.ErrClosed) {
			return
		}
	}
}

// Flow waits until packets sent from now on come back.
func (s *Stream) Flow() {
	s.t.Helper()
	s.waitFor(s.sent.Load() + 10)
}

func (s *Stream) waitFor(number uint32) {
	s.t.Helper()
	lab.Eventually(s.t, "the stream flows", func() error {
		if got := s.latest.Load(); got < number {
			return fmt.Errorf("packet %d is the last that came back, of %d", got, s.sent.Load())
		}
		return nil
	})
}

// Stop waits for the stream to flow, ends it, and returns how many packets were lost.
func (s *Stream) Stop() (lost int) {
	s.t.Helper()
	s.Flow()
	s.stop.Store(true)
	<-s.done
	s.waitFor(s.sent.Load())
	return int(s.sent.Load() - s.received.Load())
}
