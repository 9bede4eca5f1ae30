package balancer

import (
	"strings"
	"testing"
)

func TestRangesAreReadAsPeopleWriteThem(t *testing.T) {
	var r Ranges
	err := r.Set("10.0.0.5 - 10.0.0.9, 10.1.0.0-10.1.0.255,fd00::/120,10.2.0.200-210,fd00::201-20a,")
	want := "10.0.0.5-10.0.0.9,10.1.0.0/24,fd00::/120,10.2.0.200-10.2.0.210,fd00::201-fd00::20a"
	if err != nil || r.String() != want {
		t.Errorf("got %s and %v, want %s", r, err, want)
	}
}

func TestBadRangesNameTheirCause(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.0.9-10.0.0.5": "the lower first",
		"10.0.0.1-fd00::1":  "one family",
		"10.0.0.1-256":      "two addresses",
		"224.0.0.0/24":      "unicast",
		"10.0.0.0/33":       "10.0.0.0/33",
	} {
		if err := new(Ranges).Set(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
