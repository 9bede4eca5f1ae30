package names

import (
	"bytes"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/model/packet"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/test/policymodel"
)

var (
	client = netip.MustParseAddrPort("10.244.1.2:4000")
	server = netip.MustParseAddr("192.0.2.7")
	now    = time.Now()
)

func newBook() *Book {
	b := &Book{}
	follow(b, now)
	return b
}

func follow(b *Book, at time.Time) {
	b.Follow([]policy.Local{{Attachment: policy.Attachment{Link: "pod", Addrs: []netip.Addr{client.Addr()}}}},
		map[string][]policy.Domain{"pod": {"*.wild.test", "exact.test"}}, at)
}

func datagram(message []byte) packet.Packet {
	return packet.Packet{Dst: client, Protocol: packet.UDP, Transport: append(make([]byte, 8), message...)}
}

func segment(sequence uint32, flags byte, data []byte) packet.Packet {
	header := make([]byte, 20)
	binary.BigEndian.PutUint32(header[4:], sequence)
	header[12], header[13] = 5<<4, flags
	return packet.Packet{Dst: client, Protocol: packet.TCP, Transport: slices.Concat(header, data)}
}

func count(b *Book, at time.Time) int {
	follow(b, at)
	return len(b.byLink["pod"].until)
}

func TestOnlyAMatchingQuestionOpensItsOwnAddresses(t *testing.T) {
	for name, want := range map[string]int{
		"exact.test.": 1, "EXACT.Test.": 1, "a.wild.test.": 1, "a.b.wild.test.": 1,
		"wild.test.": 0, "notwild.test.": 0, "a.exact.test.": 0, "exact.test.evil.": 0,
	} {
		b := newBook()
		written, _ := b.Read(datagram(policymodel.Answer(1, name, 5, server)), now)
		if got := count(b, now); got != want || (written != nil) != (want > 0) {
			t.Errorf("%s opens %d addresses, want %d; held: %t", name, got, want, written != nil)
		}
	}
}

func TestAnAllowedNameAnywhereInTheChainCounts(t *testing.T) {
	// The answer leads through alias.cdn.test to edge.cdn.test, and has an address of unrelated.test too.
	for domain, want := range map[policy.Domain]int{"alias.cdn.test": 1, "edge.cdn.test": 1, "unrelated.test": 0} {
		b := &Book{}
		b.Follow([]policy.Local{{Attachment: policy.Attachment{Link: "pod", Addrs: []netip.Addr{client.Addr()}}}},
			map[string][]policy.Domain{"pod": {domain}}, now)
		b.Read(datagram(policymodel.Answer(1, "db.shop.svc.cluster.local.", 5, server)), now)
		if changes, _ := b.TakeChanges(); len(changes) != want {
			t.Errorf("a rule for %s opens %v, want %d addresses", domain, changes, want)
		}
	}
}

func TestChangesHoldOnlyWhatIsNew(t *testing.T) {
	b := newBook()
	opening := func(addr netip.Addr) policy.Opening {
		return policy.Opening{Link: "pod", Domain: "exact.test", Addr: addr}
	}
	want := func(when string, want Changes) {
		if got, _ := b.TakeChanges(); !maps.Equal(got, want) {
			t.Errorf("%s the changes are %v, want %v", when, got, want)
		}
	}
	b.Read(datagram(policymodel.Answer(1, "exact.test.", 5, server)), now)
	want("after the first answer", Changes{opening(server): true})
	b.Read(datagram(policymodel.Answer(1, "exact.test.", 600, server.Next())), now)
	want("after the second", Changes{opening(server.Next()): true})
	follow(b, now.Add(2*shortestLife))
	want("once the first has ended", Changes{opening(server): false})
	b.Follow(nil, nil, now)
	want("once the pod has gone", Changes{opening(server.Next()): false})
}

func TestAnAddressIsOpenForItsLifetimeOrTheShortest(t *testing.T) {
	for ttl, life := range map[uint32]time.Duration{0: shortestLife, 600: 10 * time.Minute, 1 << 31: longestLife} {
		b := newBook()
		b.Read(datagram(policymodel.Answer(1, "exact.test.", ttl, server)), now)
		if count(b, now.Add(life-time.Second)) != 1 || count(b, now.Add(life+time.Second)) != 0 {
			t.Errorf("a lifetime of %d s does not end after %s", ttl, life)
		}
	}
}

func TestAnAnswerIsHeldUntilItsOwnAddressIsWritten(t *testing.T) {
	b := newBook()
	b.Read(datagram(policymodel.Answer(1, "exact.test.", 5, server)), now)
	_, firstWritten := b.TakeChanges()
	second := datagram(policymodel.Answer(2, "exact.test.", 5, server.Next()))
	b.Read(second, now)
	firstWritten()
	if written, _ := b.Read(second, now); written == nil {
		t.Error("a repeated answer passes before its address is open")
	}
	_, secondWritten := b.TakeChanges()
	secondWritten()
	if written, _ := b.Read(second, now); written != nil {
		t.Error("an answer with a known address is held")
	}
}

func TestAPodHasFixedRoom(t *testing.T) {
	b := newBook()
	for i, addr := 0, server; i < mostOpenings+50; i, addr = i+1, addr.Next() {
		b.Read(datagram(policymodel.Answer(1, "exact.test.", 5, addr)), now)
	}
	if got := count(b, now); got != mostOpenings {
		t.Errorf("%d addresses are open, want %d", got, mostOpenings)
	}
}

func TestTCPIsReadInOrderHoweverItIsCut(t *testing.T) {
	const syn, start = 2, 1<<32 - 20
	message := policymodel.Answer(1, "exact.test.", 5, server)
	data := slices.Concat(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message)
	for cut := 1; cut < len(data); cut++ {
		b := newBook()
		b.Read(segment(start, 0, data), now) // of a connection that was not seen to start
		b.Read(segment(start-1, syn, nil), now)
		_, early := b.Read(segment(start+uint32(cut), 0, data[cut:]), now)
		b.Read(segment(start, 0, data[:cut]), now)
		before := count(b, now)
		b.Read(segment(start+uint32(cut-1), 0, data[cut-1:]), now)
		if !early || before != 0 || count(b, now) != 1 {
			t.Errorf("cut at %d: early %t, %d open before the end and %d after", cut, early, before, count(b, now))
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(policymodel.Answer(1, "exact.test.", 5, server), uint32(1), byte(0))
	f.Fuzz(func(t *testing.T, data []byte, sequence uint32, flags byte) {
		b := newBook()
		b.Read(datagram(data), now)
		b.Read(segment(0, 2, nil), now)
		b.Read(segment(sequence, flags, data), now)
		b.Read(packet.Packet{Dst: client, Protocol: packet.TCP, Transport: data}, now)
		openings, _ := b.TakeChanges()
		for opening := range openings {
			if !bytes.Contains(data, opening.Addr.AsSlice()) {
				t.Errorf("%s is open, and not in the answer", opening.Addr)
			}
		}
	})
}
