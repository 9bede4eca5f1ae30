//go:build linux

package trial

import (
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/echo"
)

const (
	resendEvery   = 250 * time.Millisecond
	sizesPerRound = 16
)

// pinger sends echo requests whose sequence number is the size of the whole packet.
type pinger struct {
	conn    *net.IPConn
	family  echo.Family
	id      int
	largest int
}

// ping returns the largest size up to the probe's that gets an answer.
func (t *Trial) ping(probe Probe) (largest int, err error) {
	p := pinger{family: echo.FamilyOf(probe.To.Addr().Is6())}
	level, option := unix.IPPROTO_IP, unix.IP_MTU_DISCOVER
	if probe.To.Addr().Is6() {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER
	}
	conn, err := t.dial(probe, net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		// Never fragment, and disregard what the kernel has learnt of the path. IPv6 has the same value.
		controlErr := raw.Control(func(fd uintptr) {
			err = unix.SetsockoptInt(int(fd), level, option, unix.IP_PMTUDISC_PROBE)
		})
		return errors.Join(controlErr, err)
	}}, p.family.Network, probe.To.Addr().String())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	p.conn = conn.(*net.IPConn)
	p.id = rand.IntN(1 << 16)
	size := max(probe.Size, SmallPing)
	p.round([]int{SmallPing, size}, probe.Timeout)
	for tooLarge := size; p.largest > 0 && p.largest+1 < tooLarge; {
		var sizes []int
		step := (tooLarge-p.largest)/sizesPerRound + 1
		for s := p.largest + step; s < tooLarge; s += step {
			sizes = append(sizes, s)
		}
		p.round(sizes, probe.Timeout/2)
		tooLarge = min(tooLarge, p.largest+step)
	}
	return p.largest, nil
}

// round sends the sizes, which rise, until the last is answered or the time is up.
func (p *pinger) round(sizes []int, timeout time.Duration) {
	top, buffer := slices.Max(sizes), make([]byte, 1<<16)
	for end := time.Now().Add(timeout); p.largest < top && time.Now().Before(end); {
		for _, size := range sizes {
			if size > p.largest {
				request := p.family.Request(p.id, size, make([]byte, size-p.family.Overhead))
				_, _ = p.conn.Write(request) // one that cannot be sent gets no answer
			}
		}
		_ = p.conn.SetReadDeadline(time.Now().Add(resendEvery))
		for p.largest < top {
			n, _, err := p.conn.ReadFrom(buffer)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
			if reply := p.family.Reply(buffer[:n]); reply != nil && reply.ID == p.id {
				p.largest = max(p.largest, reply.Seq)
			}
		}
	}
}
