package drops

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

func dropAt(from, to int, port uint16) status.Drop {
	end := func(n int) status.DropEnd {
		return status.DropEnd{Address: netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)})}
	}
	return status.Drop{Direction: "ingress", From: end(from), To: end(to), Port: port}
}

func TestAScanPushesOutOnlyItself(t *testing.T) {
	var r record
	now := time.Now()
	quiet := []status.Drop{dropAt(1, 2, 80), dropAt(3, 4, 80)}
	for _, drop := range slices.Concat(quiet, quiet) {
		r.add(drop, now)
	}
	for port := range uint16(5000) {
		r.add(dropAt(3, 2, port), now)
	}
	got := r.after(time.Time{})
	if len(got) != dropsPerShare+1 {
		t.Fatalf("%d drops are kept, want %d", len(got), dropsPerShare+1)
	}
	for i := range quiet {
		if !same(&got[i], &quiet[i]) || got[i].Count != 2 {
			t.Errorf("got %+v, want %+v twice", got[i], quiet[i])
		}
	}
	if later := r.after(got[len(got)-2].Time); len(later) != 1 {
		t.Errorf("a follower that lacks one drop gets %d", len(later))
	}
}

func TestPodsThatComeAndGoCostFixedMemory(t *testing.T) {
	var r record
	for pod := range 2 * mostShares {
		r.add(dropAt(0, pod, 80), time.Now())
	}
	got := r.after(time.Time{})
	if len(got) != mostShares || got[0].To.Address != dropAt(0, mostShares, 80).To.Address {
		t.Errorf("got %d drops from %v on, want the latest %d", len(got), got[0].To, mostShares)
	}
}
