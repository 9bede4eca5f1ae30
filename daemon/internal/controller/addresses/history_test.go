package addresses

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/model/services"
)

// scene is a ledger whose changes are all written.
type scene struct {
	*testing.T
	ledger
	all      []*service
	warnings map[string]string
	clock    int64
}

func (sc *scene) add(namespace string, terms sharing) *service {
	sc.clock++
	s := &service{
		Ref: services.Ref{Namespace: namespace, Name: fmt.Sprint("s", sc.clock)}, uid: fmt.Sprint(sc.clock),
		created: sc.clock, edited: sc.clock, families: []bool{false}, sharing: terms,
	}
	sc.all = append(sc.all, s)
	return s
}

func (sc *scene) settle() {
	for range 2 {
		sc.clock++
		for _, s := range sc.all {
			s.version = fmt.Sprint(sc.clock)
		}
		changes, warnings := sc.plan(sc.all, poolOf(sc.T, "10.0.0.1-10.0.0.9"), time.Unix(sc.clock, 0))
		for _, c := range changes {
			c.service.has, c.service.otherWriter = c.addrs, ""
		}
		sc.warnings = map[string]string{}
		for _, w := range warnings {
			sc.warnings[w.Subject.Name] += w.Problem.Message
		}
	}
}

func (sc *scene) want(s *service, addrs string, words ...string) {
	sc.Helper()
	if got := fmt.Sprint(s.has); got != "["+addrs+"]" {
		sc.Errorf("%s has %s, want %s", s.Ref, got, addrs)
	}
	if len(words) == 0 && sc.warnings[s.Name] != "" {
		sc.Errorf("%s is warned: %s", s.Ref, sc.warnings[s.Name])
	}
	for _, word := range words {
		if !strings.Contains(sc.warnings[s.Name], word) {
			sc.Errorf("%s is told %q, want %q", s.Ref, sc.warnings[s.Name], word)
		}
	}
}

func onPort(number int32, local bool) sharing {
	return sharing{shareKey: "key", selector: "app=web", local: local, ports: []port{{number: number}}}
}

func TestLocalServicesShareOnlyWithinANamespace(t *testing.T) {
	sc := &scene{T: t}
	first, same, other := sc.add("a", onPort(1, true)), sc.add("a", onPort(2, true)), sc.add("b", onPort(3, true))
	sc.settle()
	asking := sc.add("c", onPort(4, false))
	asking.wants = []netip.Addr{netip.MustParseAddr("10.0.0.1")}
	sc.settle()
	sc.want(first, "10.0.0.1")
	sc.want(same, "10.0.0.1")
	sc.want(other, "10.0.0.2", "not 10.0.0.1", "one namespace")
	sc.want(asking, "", "10.0.0.1", "one namespace")
}

func TestEditOfOneServiceNeverMovesAnothersAddress(t *testing.T) {
	for _, edit := range []sharing{onPort(2, false), onPort(1, true), {}} {
		for _, newLeader := range []bool{false, true} {
			sc := &scene{T: t}
			older, younger := sc.add("a", onPort(1, false)), sc.add("b", onPort(2, false))
			sc.settle()
			older.sharing, older.edited = edit, sc.clock
			if newLeader {
				sc.ledger = ledger{}
			}
			sc.settle()
			sc.want(older, "10.0.0.2", "has lost 10.0.0.1")
			if got := fmt.Sprint(younger.has); got != "[10.0.0.1]" {
				t.Errorf("after the edit %v the other Service has %s", edit, got)
			}
		}
	}
}

func TestAddressStaysWhateverARivalWrites(t *testing.T) {
	for writer, written := range map[string][]netip.Addr{
		"k3s":        {netip.MustParseAddr("192.168.0.11")},
		"controller": {netip.MustParseAddr("10.0.0.3")},
		"":           nil,
	} {
		sc := &scene{T: t}
		sc.add("a", sharing{})
		s, other := sc.add("a", sharing{}), sc.add("a", sharing{})
		sc.settle()
		sc.all = sc.all[1:] // a lower address is free
		s.has, s.otherWriter = written, writer
		sc.settle()
		sc.want(s, "10.0.0.2", writer, "overwrites the address 10.0.0.2", "--disable=servicelb")
		sc.want(other, "10.0.0.3")
	}
}

func TestServiceThatAsksForAPoolGetsOnlyAnAddressThatItHasOrNames(t *testing.T) {
	sc := &scene{T: t}
	fresh, moved, naming := sc.add("a", sharing{}), sc.add("a", sharing{}), sc.add("a", sharing{})
	fresh.pool, moved.pool, naming.pool = "private", "private", "private"
	moved.has = []netip.Addr{netip.MustParseAddr("10.0.0.5")}
	naming.wants = []netip.Addr{netip.MustParseAddr("10.0.0.6")}
	sc.settle()
	sc.want(fresh, "", `"private"`, "podway.github.io/addresses")
	sc.want(moved, "10.0.0.5")
	sc.want(naming, "10.0.0.6")
}
