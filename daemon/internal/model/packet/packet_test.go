package packet

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
)

var (
	ipv6Addrs = strings.Repeat("00", 15) + "01" + strings.Repeat("00", 15) + "02"
	samples   = map[string]string{
		"4500001c0000000040110000" + "0a0000010a000002" + "04d20035":         "17 10.0.0.1:1234 10.0.0.2:53",
		"460000200000000040060000" + "0a0000010a000002" + "0101010004d20050": "6 10.0.0.1:1234 10.0.0.2:80",
		"4500001c0000000140110000" + "0a0000010a000002" + "04d20035":         "17 10.0.0.1:0 10.0.0.2:0",
		"4500001c0000000040010000" + "0a0000010a000002" + "08001234":         "1 10.0.0.1:0 10.0.0.2:0",
		"6000000000103c40" + ipv6Addrs + "1100010400000000" + "04d20035":     "17 [::1]:1234 [::2]:53",
		"6000000000102c40" + ipv6Addrs + "1100000800000000" + "04d20035":     "17 [::1]:0 [::2]:0",
	}
)

func TestParse(t *testing.T) {
	for text, want := range samples {
		data, _ := hex.DecodeString(text)
		p, ok := Parse(data)
		if got := fmt.Sprint(p.Protocol, p.Src, p.Dst); !ok || got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range samples {
		data, _ := hex.DecodeString(text)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, ok := Parse(data); ok != p.Src.IsValid() || !bytes.HasSuffix(data, p.Transport) {
			t.Errorf("got %+v, %t", p, ok)
		}
	})
}
