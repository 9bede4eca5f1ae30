package flannellab

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/podway/podway/internal/lab"
)

const pace = 20 * time.Millisecond

var silenceLimit = flag.Duration("silence-limit", 0,
	"for a benchmark: how long an open connection may be silent; 0 is no limit")

// Traffic is connections that stay open, and carry an exchange again and again.
type Traffic struct {
	t           lab.T
	connections []*connection
}

type connection struct {
	name string
	// timed is false for a check that is silent by design.
	timed bool

	mu        sync.Mutex
	exchanges int
	err       error
	// longest is the slowest exchange since the last Check.
	longest time.Duration
}

// NewTraffic returns no connections. Those that are added end with the test.
func NewTraffic(t lab.T) *Traffic { return &Traffic{t: t} }

// Open adds a connection to the lab's echo server.
func (traffic *Traffic) Open(from *lab.Host, to netip.AddrPort) {
	traffic.t.Helper()
	var session *lab.Session
	lab.Eventually(traffic.t, fmt.Sprint(from.Name, " reaches ", to), func() (err error) {
		session, err = from.Dial(lab.TCP, to, 3*time.Second)
		return err
	})
	traffic.t.Cleanup(func() { _ = session.Close() })
	traffic.Add(fmt.Sprintf("%s to %s", from.Name, to), func() error { return session.Exchange(lab.Patience / 3) })
}

// Add repeats an exchange until it fails.
func (traffic *Traffic) Add(name string, exchange func() error) {
	traffic.repeat(name, exchange, 5*pace)
}

// Watch repeats a check with no pause, until it fails.
func (traffic *Traffic) Watch(name string, check func() error) { traffic.repeat(name, check, 0) }

// Deny sends one datagram after another, from the moment that they are refused. None may ever arrive, even if
// its answer would be dropped.
func (traffic *Traffic) Deny(from, to *lab.Host, addrs []netip.Addr) {
	for _, addr := range addrs {
		var listener *net.UDPConn
		var sender net.Conn
		lab.Must(traffic.t, "listening", to.Do(func() (err error) {
			listener, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
			return err
		}))
		lab.Must(traffic.t, "dialling", from.Do(func() (err error) {
			sender, err = net.Dial("udp", listener.LocalAddr().String())
			return err
		}))
		traffic.t.Cleanup(func() { _, _ = listener.Close(), sender.Close() })
		try := func() error {
			const tries, pause = 10, 5 * time.Millisecond
			for range tries {
				_, _ = sender.Write([]byte("?"))
				_ = listener.SetReadDeadline(time.Now().Add(pause))
				if _, err := listener.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
					return cmp.Or(err, errors.New("a datagram arrived"))
				}
			}
			return nil
		}
		lab.Eventually(traffic.t, "the policy holds", try)
		traffic.Watch(fmt.Sprintf("%s is denied %s", from.Name, addr), try)
	}
}

func (traffic *Traffic) repeat(name string, exchange func() error, pause time.Duration) {
	c := &connection{name: name, timed: pause > 0}
	traffic.connections = append(traffic.connections, c)
	go func() {
		for err := error(nil); err == nil; time.Sleep(pause) {
			began := time.Now()
			err = exchange()
			c.mu.Lock()
			c.exchanges, c.err, c.longest = c.exchanges+1, err, max(c.longest, time.Since(began))
			c.mu.Unlock()
		}
	}()
}

func (c *connection) state() (exchanges int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.exchanges, c.err
}

// Check is Measure, and in a benchmark also fails for a silence that is over the limit.
func (traffic *Traffic) Check(after string) {
	traffic.t.Helper()
	if longest := traffic.Measure(after); *silenceLimit > 0 && longest > *silenceLimit {
		traffic.t.Fatalf("%s: that silence is over the limit of %s", after, *silenceLimit)
	}
}

// Measure fails unless every connection makes an exchange that begins from now on. It logs the longest silence.
func (traffic *Traffic) Measure(after string) time.Duration {
	traffic.t.Helper()
	longest, broken := traffic.Tally(after)
	lab.Must(traffic.t, "connections broke after "+after, errors.Join(broken...))
	return longest
}

// Tally is Measure for a step that may break connections. Each error begins with the name of one.
func (traffic *Traffic) Tally(after string) (longest time.Duration, broken []error) {
	traffic.t.Helper()
	before := make([]int, len(traffic.connections))
	for i, c := range traffic.connections {
		before[i], _ = c.state()
	}
	var slowest string
	for i, c := range traffic.connections {
		exchanges, err := c.state()
		for ; err == nil && exchanges < before[i]+2; exchanges, err = c.state() {
			time.Sleep(pace)
		}
		if err != nil {
			broken = append(broken, fmt.Errorf("%s: %w", c.name, err))
		}
		c.mu.Lock()
		if err == nil && c.timed && c.longest > longest {
			longest, slowest = c.longest, c.name
		}
		c.longest = 0
		c.mu.Unlock()
	}
	traffic.t.Logf("%s: %d connections held, and the longest silence was %s (%s)", after, len(before)-len(broken),
		longest.Round(time.Millisecond), slowest)
	return longest, broken
}
