//go:build bench

package egress

import (
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestTimesOfFailover(t *testing.T) {
	t.Run("LAN", func(t *testing.T) { newWorld(t, lab.IPv4, ranges).timeFailover(shop4, 3*time.Second, func() {}) })
	t.Run("BGP", func(t *testing.T) {
		w, bird := newRoutedWorld(t)
		// The router's timers are a fraction of a second late.
		w.timeFailover(routed, holdTime+500*time.Millisecond, func() {
			lab.Eventually(t, "all sessions are up", func() error {
				if out := bird.Ask("show protocols"); strings.Count(out, "Established") < len(w.Nodes) {
					return fmt.Errorf("the router has %s", out)
				}
				return nil
			})
		})
	})
}

// timeFailover cuts the holder off several times, while no node reaches the API server.
func (w *world) timeFailover(address string, target time.Duration, awaitRouter func()) {
	const rounds = 5
	t := w.t
	w.annotate("shop", address)
	w.Start(w.flags...)
	pods := w.addPods("shop")
	w.waitLeaves(address, pods...)
	w.cutFromAPI()
	var times []time.Duration
	for range rounds {
		w.step("the holder is lost", func() {
			awaitRouter()
			old := w.holder(address, w.Nodes...)
			began := time.Now()
			plug := w.unplug(old)
			for _, pod := range podsNotOn(old, pods) {
				lab.Eventually(t, pod.Name+" has a new connection", func() error {
					_, err := pod.Reach(lab.TCP, w.partner(address), 50*time.Millisecond)
					return err
				})
			}
			times = append(times, time.Since(began))
			plug()
			w.waitLeaves(address, pods...)
		})
	}
	slices.Sort(times)
	t.Logf("until every node has a new connection: median %s, slowest %s", times[rounds/2], times[rounds-1])
	if times[rounds-1] > target {
		t.Errorf("the target is %s", target)
	}
}

func TestTimesOfRoundTrips(t *testing.T) {
	const rounds, target = 9, 0.6
	for _, fastPath := range []string{"--fast-path=true", "--fast-path=false"} {
		t.Run(fastPath, func(t *testing.T) {
			w := newWorld(t, lab.IPv4, ranges, fastPath)
			w.annotate("shop", shop4)
			w.Start(w.flags...)
			holder := w.holder(shop4, w.Nodes...)
			other := w.without(holder)[0]
			remote, local := other.AddPod("shop/remote"), holder.AddPod("shop/local")
			w.waitLeaves(shop4, remote, local)
			testkit.WaitStatus(t, other, "the fast path has settled", func(s testkit.DaemonStatus) bool {
				return (s.FastPath.State == "on") == (fastPath == "--fast-path=true")
			})
			plain := w.connect(other.AddPod("plain"), 7101)
			throughHolder, onHolder := w.connect(remote, 7102), w.connect(local, 7103)
			var through, on []float64
			for range rounds {
				base := plain.rate(t)
				through, on = append(through, throughHolder.rate(t)/base), append(on, onHolder.rate(t)/base)
			}
			slices.Sort(through)
			slices.Sort(on)
			t.Logf("round trips, as a share of masquerade: %.2f through a holder, %.2f on the holder",
				through[rounds/2], on[rounds/2])
			if through[rounds/2] < target {
				t.Errorf("the target is %.1f", target)
			}
		})
	}
}

// ends are the two sockets of one TCP connection.
type ends struct{ client, server int }

func (w *world) connect(pod *lab.Pod, port uint16) ends {
	to := netip.AddrPortFrom(w.OutsideAddrs[0], port)
	var listener net.Listener
	lab.Must(w.t, "listening", w.Outside.Do(func() (err error) {
		listener, err = net.Listen("tcp", to.String())
		return err
	}))
	defer listener.Close()
	client, err := pod.DialContext(w.t.Context(), "tcp", to.String())
	lab.Must(w.t, "dialling", err)
	server, err := listener.Accept()
	lab.Must(w.t, "accepting", err)
	blocking := func(conn net.Conn) int {
		defer conn.Close()
		file, err := conn.(*net.TCPConn).File()
		lab.Must(w.t, "taking the socket", err)
		w.t.Cleanup(func() { _ = file.Close() })
		lab.Must(w.t, "making it block", syscall.SetNonblock(int(file.Fd()), false))
		return int(file.Fd())
	}
	return ends{blocking(client), blocking(server)}
}

// rate drives both ends from one thread, and returns the round trips for each second of that thread's CPU time.
func (e ends) rate(t *testing.T) float64 {
	const trips = 5000
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cpu := func() time.Duration {
		var now unix.Timespec
		lab.Must(t, "reading the clock", unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now))
		return time.Duration(now.Nano())
	}
	message, began := make([]byte, 1), cpu()
	for range trips {
		for _, way := range [][2]int{{e.client, e.server}, {e.server, e.client}} {
			_, writeErr := unix.Write(way[0], message)
			_, readErr := unix.Read(way[1], message)
			if writeErr != nil || readErr != nil {
				t.Fatal(writeErr, readErr)
			}
		}
	}
	return trips / (cpu() - began).Seconds()
}

func TestTimesUntilAHolderReportsItsPorts(t *testing.T) {
	const ports = 50000
	w := newWorld(t, lab.IPv4, ranges)
	w.annotate("shop", shop4)
	w.Start(w.flags...)
	holder := w.holder(shop4, w.Nodes...)
	pod := w.Nodes[2].AddPod("shop/busy")
	w.waitLeaves(shop4, pod)
	holder.Sysctl("netfilter/nf_conntrack_udp_timeout", "300")
	w.Outside.Run("nft", "table ip quiet { chain in { type filter hook input priority 0; udp dport 9 drop; }; }")
	lab.Must(t, "sending", pod.Do(func() error {
		for port := range ports {
			conn, err := net.DialUDP("udp", &net.UDPAddr{Port: 10000 + port},
				&net.UDPAddr{IP: w.OutsideAddrs[0].AsSlice(), Port: 9})
			if err != nil {
				return err
			}
			_, _ = conn.Write([]byte("x"))
			_ = conn.Close()
		}
		return nil
	}))
	began := time.Now()
	testkit.WaitProblem(t, holder, shop4, "source ports toward 203.0.113.2:9")
	t.Log("reported after", time.Since(began))
}
