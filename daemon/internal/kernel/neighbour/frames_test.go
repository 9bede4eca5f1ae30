package neighbour

import (
	"net"
	"net/netip"
	"testing"
)

func FuzzFrameIsReadWithoutHarm(f *testing.F) {
	mac := net.HardwareAddr{2, 0, 0, 0, 0, 1}
	for _, a := range []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")} {
		f.Add(a.Is6(), Question(a, mac).Payload)
		f.Add(a.Is6(), Announcement(a, mac).Payload)
	}
	f.Fuzz(func(t *testing.T, v6 bool, payload []byte) {
		kind := map[bool]uint16{false: TypeARP, true: TypeNDP}[v6]
		m := Parse(Frame{kind, mac, payload})
		if reply := Answer(m, mac, mac); m.Asked.IsValid() && reply.Kind == kind && Parse(reply).Stated != m.Asked {
			t.Errorf("the answer to %v states %v", m, Parse(reply))
		}
	})
}
