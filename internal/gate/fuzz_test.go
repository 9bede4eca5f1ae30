package gate

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"
)

// FuzzLine wants any line to be refused, or to mean what the plugin would have sent.
func FuzzLine(f *testing.F) {
	for _, seed := range []string{
		`{"version":1,"network":"podway","hostLink":"pwv1","addresses":["10.244.1.2","fd00::2"]}`,
		`{"version":1,"addresses":["10.244.1"]}`, `{"version":1,"addresses":[null,""]}`,
		`{"version":2}`, `{"version":1`, `null`, `[[[[`, "\x00", "",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		req, err := readRequest(bytes.NewReader(line))
		if err != nil {
			return
		}
		for _, addr := range req.Addrs {
			if !addr.IsValid() {
				t.Fatalf("%q is taken with an empty address", line)
			}
		}
		sent, err := json.Marshal(question{protocolVersion, req})
		if err != nil || len(sent) > maxLine {
			t.Skip()
		}
		again, err := readRequest(bytes.NewReader(sent))
		if err != nil || again.HostLink != req.HostLink || !slices.Equal(again.Addrs, req.Addrs) {
			t.Fatalf("%+v is sent as %s, and read as %+v (%v)", req, sent, again, err)
		}
	})
}
