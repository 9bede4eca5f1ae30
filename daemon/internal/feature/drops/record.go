package drops

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

// The record's bounds. A share is one direction of one address of a pod on this node.
const (
	mostShares    = 512
	dropsPerShare = 32
)

type share struct {
	addr      netip.Addr
	direction string
}

// record holds the latest drops. It is safe for concurrent use.
type record struct {
	mu sync.Mutex
	// shares has each share's drops, the latest last.
	shares map[share][]*status.Drop
	latest time.Time
}

// ends returns the end whose policies refused, and the other one.
func ends(d *status.Drop) (own, peer netip.Addr) {
	if d.Direction == policy.Egress.String() {
		return d.From.Address, d.To.Address
	}
	return d.To.Address, d.From.Address
}

func same(a, b *status.Drop) bool {
	return a.Port == b.Port && a.From.Address == b.From.Address && a.To.Address == b.To.Address &&
		a.Protocol == b.Protocol && a.DryRun == b.DryRun && a.Isolated == b.Isolated &&
		a.From.Pod == b.From.Pod && a.To.Pod == b.To.Pod
}

// add counts one packet.
func (r *record) add(drop status.Drop, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A follower asks by the wall clock, which must not stand still or go back.
	now = now.Round(0)
	if !now.After(r.latest) {
		now = r.latest.Add(time.Nanosecond)
	}
	r.latest = now
	drop.Time, drop.First, drop.Count = now, now, 1

	own, _ := ends(&drop)
	key := share{own, drop.Direction}
	drops := r.shares[key]
	if drops == nil {
		r.makeRoom()
	}
	if i := slices.IndexFunc(drops, func(old *status.Drop) bool { return same(old, &drop) }); i >= 0 {
		drop.First, drop.Count = drops[i].First, drops[i].Count+1
		drops = slices.Delete(drops, i, i+1)
	}
	drops = append(drops, &drop)
	if len(drops) > dropsPerShare {
		i := oldestOfBusiestPeer(drops)
		drops = slices.Delete(drops, i, i+1)
	}
	r.shares[key] = drops
}

// makeRoom forgets the share that has been quiet for longest, if there is none to spare.
func (r *record) makeRoom() {
	if r.shares == nil {
		r.shares = map[share][]*status.Drop{}
	}
	if len(r.shares) < mostShares {
		return
	}
	var quietest share
	since := r.latest
	for key, drops := range r.shares {
		if last := drops[len(drops)-1].Time; last.Before(since) {
			quietest, since = key, last
		}
	}
	delete(r.shares, quietest)
}

// oldestOfBusiestPeer chooses what to forget, so that a port scan pushes out only its own drops.
func oldestOfBusiestPeer(drops []*status.Drop) (index int) {
	counts := make(map[netip.Addr]int, len(drops))
	for _, d := range drops {
		_, peer := ends(d)
		counts[peer]++
	}
	most := 0
	for i, d := range drops {
		if _, peer := ends(d); counts[peer] > most {
			index, most = i, counts[peer]
		}
	}
	return index
}

// after returns the drops that had a packet after a time, the oldest first.
func (r *record) after(t time.Time) []status.Drop {
	r.mu.Lock()
	defer r.mu.Unlock()
	found := []status.Drop{}
	for _, drops := range r.shares {
		for _, d := range drops {
			if d.Time.After(t) {
				found = append(found, *d)
			}
		}
	}
	slices.SortFunc(found, func(a, b status.Drop) int { return a.Time.Compare(b.Time) })
	return found
}
