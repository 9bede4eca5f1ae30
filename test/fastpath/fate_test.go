package fastpath

import (
	"flag"
	"iter"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/podway/podway/test/internal/fastlab"
)

var (
	seed      = flag.Uint64("seed", 1, "of the random histories")
	histories = flag.Int("histories", 400, "how many random histories to run")
)

// twins is a cluster without the fast path, and one with it.
type twins struct {
	t        *testing.T
	clusters [2]*twin
	serial   uint16
	// compared counts packets, and outlived the histories that only the cluster without the fast path lost.
	compared, outlived int
}

// running is a history that has paused.
type running struct {
	*history
	resume func() (time.Duration, bool)
}

func (pair *twins) start(number int, run func(*history)) running {
	h := &history{
		twins: pair, random: rand.New(rand.NewPCG(*seed, uint64(number))), family: number % 2,
		clientPort: uint16(20000 + number), serverPort: uint16(10000 + number),
		lingering: map[netip.AddrPort]bool{},
	}
	resume, _ := iter.Pull(func(yield func(time.Duration) bool) {
		h.pause = func(d time.Duration) { yield(d) }
		h.changeEndpoint()
		run(h)
		h.idle(1)
	})
	return running{h, resume}
}

// round runs each history up to its next pause, lets that time pass, and returns the histories that go on.
func (pair *twins) round(all []running) (rest []running) {
	pauses := map[uint16]time.Duration{}
	for _, h := range all {
		if d, more := h.resume(); more && !h.stopped {
			pauses[h.serverPort] = d
			rest = append(rest, h)
		}
	}
	time.Sleep(tick)
	off, on := pair.clusters[reference].age(pauses), pair.clusters[fast].age(pauses)
	for _, h := range rest {
		const slack = 5 * time.Second
		if !h.conn.open && !h.pickedUp && on[h.serverPort] > max(off[h.serverPort], 5*time.Minute)+slack {
			h.fail("a dead entry stays for %v, against %v with the fast path off", on[h.serverPort], off[h.serverPort])
		}
		if off[h.serverPort] < pauses[h.serverPort] { // all entries have expired
			h.pickedUp = h.conn.open
		}
	}
	return rest
}

func (pair *twins) finish(all []running) {
	for len(all) > 0 {
		all = pair.round(all)
	}
}

// knownHistories follow a connection's handshake.
var knownHistories = []struct {
	name string
	run  func(*history)
}{
	{"a cancelled download frees its ports", func(h *history) {
		h.download(serverEnd)
		h.send(clientEnd, h.nextSegment(clientEnd, rst|ack, 0))
		h.send(serverEnd, h.nextSegment(serverEnd, ack, 1000))
		h.conn.open, h.endpoint = false, (h.endpoint+1)%3
		h.idle(13)
		h.connect()
	}},
	{"an idle connection outlives stray RSTs", func(h *history) {
		h.exchange(clientEnd)
		h.endpoint = (h.endpoint + 1) % 3
		for range 12 {
			h.strayReset(serverEnd)
		}
		h.idle(13, 400)
		h.exchange(clientEnd)
	}},
	{"a vanished end leaves no lasting entry", func(h *history) {
		h.exchange(clientEnd)
		h.vanish(h.random.IntN(2))
	}},
	{"one port serves two Services with the same pod", func(h *history) {
		h.closeBoth(serverEnd)
		h.idle(13)
		h.service = 1 - h.service%2
		h.connect()
	}},
}

// Histories run in two clusters, over all three paths. Whatever arrives with the fast path off must arrive with
// it on, at the same pod and from the same address. "-args -seed 2 -histories 5000" searches further.
func TestConnectionsHaveTheSameFateWithTheFastPathOnAndOff(t *testing.T) {
	t.Parallel()
	clusters := [2]*twin{newTwin(buildWorld(t, false)), newTwin(buildWorld(t, true))}
	started := 0
	start := func(pair *twins, count int, run func(*history)) (all []running) {
		for range count {
			all = append(all, pair.start(started, run))
			started++
		}
		return all
	}
	for _, known := range knownHistories {
		t.Run(known.name, func(t *testing.T) {
			pair := &twins{t: t, clusters: clusters}
			pair.finish(start(pair, 20, func(h *history) {
				h.changeService()
				h.connect()
				known.run(h)
			}))
		})
	}
	t.Run("at random", func(t *testing.T) {
		pair := &twins{t: t, clusters: clusters}
		forwarded := func(cluster int) int { return fastlab.Forwarded(t, clusters[cluster].Nodes...) }
		offBefore, onBefore := forwarded(reference), forwarded(fast)
		udp := *histories / 8
		all := append(start(pair, udp, (*history).runUDP), start(pair, *histories-udp, (*history).runTCP)...)
		all = pair.round(all)
		const untilUDPIsAssured = 2100 * time.Millisecond
		time.Sleep(untilUDPIsAssured)
		pair.finish(all)

		off, on := forwarded(reference)-offBefore, forwarded(fast)-onBefore
		t.Logf("%d packets were compared; the normal path took %d with the fast path off and %d with it on; "+
			"%d of %d histories ended early", pair.compared, off, on, pair.outlived, *histories)
		if on > off/2 || pair.outlived > *histories/4 {
			t.Error("too few packets took the fast path, or too many histories ended early, to show much")
		}
	})
}
