package cluster

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Usable reports whether an address can be a node's.
func Usable(a netip.Addr) bool {
	return a.Zone() == "" && !a.Is4In6() && (a.IsGlobalUnicast() || a.Is4() && a.IsLinkLocalUnicast())
}

// ParseAddr reads a node's address as a person wrote it.
func ParseAddr(text string) (netip.Addr, error) {
	a, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil {
		return netip.Addr{}, fmt.Errorf("%.80q is not an IP address", text)
	}
	if a = a.Unmap(); !Usable(a) {
		return netip.Addr{}, fmt.Errorf("%.80q is not a unicast address that peers can reach", text)
	}
	return a, nil
}

// ParseCIDR reads a range as a person wrote it. If the only fault is that host
// bits are set, it returns the range that was meant beside the error.
func ParseCIDR(text string) (netip.Prefix, error) {
	p, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil || p.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%.80q is not a CIDR such as 10.244.1.0/24", text)
	}
	if p != p.Masked() {
		return p.Masked(), fmt.Errorf("%q has host bits set; write %s", text, p.Masked())
	}
	return p, nil
}

// ParseMTU reads a pod's MTU as a person wrote it.
func ParseMTU(text string) (int, error) {
	mtu, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || mtu < MinMTU || mtu > MaxMTU {
		return 0, fmt.Errorf("%.80q is not a number from %d to %d", text, MinMTU, MaxMTU)
	}
	return mtu, nil
}
