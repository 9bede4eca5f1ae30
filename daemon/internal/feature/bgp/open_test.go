package bgp

import (
	"net/netip"
	"slices"
	"testing"

	codec "github.com/osrg/gobgp/v4/pkg/packet/bgp"
)

var (
	openFields = []byte{4, 0x5b, 0xa0, 0, 9, 192, 168, 1, 1}
	// IPv6 unicast, a software version that is plain text with no length of its own, and AS 4200000001.
	capabilities = slices.Concat([]byte{1, 4, 0, 2, 0, 1}, []byte{75, 14}, []byte("FRRouting/10.5"),
		[]byte{65, 4, 0xfa, 0x56, 0xea, 0x01})
	size         = byte(len(capabilities))
	plainOpen    = slices.Concat(openFields, []byte{size + 2, 2, size}, capabilities)
	extendedOpen = slices.Concat(openFields, []byte{255, 255, 0, size + 3, 2, 0, size}, capabilities)
)

func TestCapabilityThatIsNotUsedIsSkipped(t *testing.T) {
	for _, body := range [][]byte{plainOpen, extendedOpen} {
		if new(codec.BGPOpen).DecodeFromBytes(body) == nil {
			t.Error("the codec reads this OPEN by itself")
		}
		open, err := decodeOpen(body)
		if err != nil {
			t.Fatal(err)
		}
		c := conn{
			terms:    terms{Peer: peer{ASN: 4200000001}, Own: 64512, ID: netip.MustParseAddr("10.0.0.1")},
			families: map[codec.Family]bool{},
		}
		if err := c.acceptOpen(open); err != nil || !c.wideASNs || !c.families[codec.RF_IPv6_UC] {
			t.Errorf("the session has %+v and %v", c, err)
		}
	}
}

func FuzzOpenIsReadWithoutHarm(f *testing.F) {
	for end := range plainOpen {
		f.Add(plainOpen[:end])
		f.Add(extendedOpen[:end])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if open, err := decodeOpen(body); err == nil && open.Version != body[0] {
			t.Errorf("the version is read as %d", open.Version)
		}
	})
}
