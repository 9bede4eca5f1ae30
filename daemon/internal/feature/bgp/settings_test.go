package bgp

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestBadFlagsNameTheirCause(t *testing.T) {
	for _, c := range []struct {
		flag       pflag.Value
		text, want string
	}{
		{new(asn), "0", "not an AS number"},
		{new(asn), "23456", "not an AS number"},
		{new(asn), "4294967296", "not an AS number"},
		{new(peers), "10.0.0.1", "not ADDRESS=ASN"},
		{new(peers), "fe80::8=1", "fe80::8%eth0"},
		{new(peers), "router=1", "router"},
		{new(peers), "10.0.0.1=1,10.0.0.1=2", "named twice"},
		{new(communities), "65536:1", "up to 65535"},
		{new(communities), strings.Repeat("1:1,", 65), "at most 64"},
	} {
		if err := c.flag.Set(c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q gives %v, want %q", c.text, err, c.want)
		}
	}
}

func TestCommunitiesHaveTheirNumbers(t *testing.T) {
	var got communities
	err := got.Set("1:2, no-export,no-advertise,")
	if want := (communities{0x10002, 0xffffff01, 0xffffff02}); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %x and %v, want %x", []uint32(got), err, []uint32(want))
	}
}

func TestPasswordFileGivesARouterItsPassword(t *testing.T) {
	for content, want := range map[string]string{
		"all":                       "all",
		"\ufeff\r\nall==\r\n":       "all==",
		"\xff\xfea\x00l\x00l\x00":   "all",
		"all\n10.0.0.1 = own\n":     "own",
		"10.0.0.2=another's\nall\n": "all",
		"10.0.0.2=another's\n":      "",
	} {
		path := filepath.Join(t.TempDir(), "password")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := readPassword(path, netip.MustParseAddr("10.0.0.1")); err != nil || got != want {
			t.Errorf("%q gives %q and %v, want %q", content, got, err, want)
		}
	}
}
