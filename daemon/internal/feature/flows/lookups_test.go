package flows

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/podway/podway/daemon/internal/model/names"
	"github.com/podway/podway/daemon/internal/model/packet"
	"github.com/podway/podway/test/policymodel"
)

func TestAnswersOverTCPAreFoundHoweverTheServerWritesThem(t *testing.T) {
	answer := func(id uint16) []byte { return policymodel.Answer(id, "a.test.", 5, netip.MustParseAddr("192.0.2.1")) }
	framed := append(binary.BigEndian.AppendUint16(nil, uint16(len(answer(1)))), answer(1)...)
	header := make([]byte, 20)
	header[12] = 5 << 4
	for name, c := range map[string]struct {
		payload []byte
		answers int
	}{
		"with its length":                      {framed, 1},
		"two in one segment":                   {slices.Concat(framed, framed), 2},
		"after its length":                     {answer(40000), 1},
		"after its length, with an ID of few":  {answer(20), 1},
		"the length alone":                     {framed[:2], 0},
		"cut off, as the first segment of two": {framed[:40], 0},
	} {
		found := 0
		for _, message := range dnsMessages(packet.TCP, slices.Concat(header, c.payload)) {
			found += len(names.ParseAnswer(message).Addrs)
		}
		if found != c.answers {
			t.Errorf("%s: found %d answers, want %d", name, found, c.answers)
		}
	}
}
