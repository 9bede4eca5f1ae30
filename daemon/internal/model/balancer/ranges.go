// Package balancer holds the ranges of LoadBalancer addresses, and works out which
// nodes can serve each address. It touches nothing.
package balancer

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// Class is the loadBalancerClass that Podway serves, beside Services that have none.
const Class = "podway.github.io/load-balancer"

// Serves reports whether a Service of a class is Podway's.
func Serves(class string) bool { return class == "" || class == Class }

// Ranges is the value of --load-balancer-cidr.
type Ranges []netipx.IPRange

// Set adds ranges from a list with commas. Each is a prefix, or FIRST-LAST.
func (r *Ranges) Set(text string) error {
	for entry := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		one, err := parseRange(entry)
		if err != nil {
			return err
		}
		if !cluster.Usable(one.From()) || !cluster.Usable(one.To()) {
			return fmt.Errorf("%.80q holds addresses that are not unicast ones that clients can reach", entry)
		}
		*r = append(*r, one)
	}
	return nil
}

func parseRange(text string) (netipx.IPRange, error) {
	firstText, lastText, isSpan := strings.Cut(text, "-")
	if !isSpan {
		prefix, err := cluster.ParseCIDR(text)
		return netipx.RangeOfPrefix(prefix), err
	}
	firstText, lastText = strings.TrimSpace(firstText), strings.TrimSpace(lastText)
	if lastText != "" && !strings.ContainsAny(lastText, ".:") { // only the last number, as in 192.168.1.200-250
		lastText = firstText[:strings.LastIndexAny(firstText, ".:")+1] + lastText
	}
	first, firstErr := netip.ParseAddr(firstText)
	last, lastErr := netip.ParseAddr(lastText)
	span := netipx.IPRangeFrom(first, last)
	if firstErr != nil || lastErr != nil || !span.IsValid() {
		return span, fmt.Errorf("%.80q is not two addresses of one family, the lower first, "+
			"such as 192.168.1.200-192.168.1.250", text)
	}
	return span, nil
}

// Type names the value in the help text.
func (Ranges) Type() string { return "RANGE" }

func (r Ranges) String() string {
	texts := make([]string, len(r))
	for i, one := range r {
		texts[i] = Describe(one)
	}
	return strings.Join(texts, ",")
}

// Describe writes a range as a prefix where it is one.
func Describe(r netipx.IPRange) string {
	if prefix, ok := r.Prefix(); ok {
		return prefix.String()
	}
	return r.String()
}

// Contains reports whether any range holds an address.
func (r Ranges) Contains(a netip.Addr) bool {
	return slices.ContainsFunc(r, func(one netipx.IPRange) bool { return one.Contains(a) })
}

// Overlaps reports whether any range shares an address with a prefix.
func (r Ranges) Overlaps(p netip.Prefix) bool {
	return slices.ContainsFunc(r, netipx.RangeOfPrefix(p).Overlaps)
}
