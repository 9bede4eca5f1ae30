package iptables

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/kernel/nlsock"
)

// Forward is a rule that leads one port to one address.
type Forward struct {
	Protocol uint8
	// Addr is zero unless the rule serves only one of the node's addresses.
	Addr netip.Addr
	Port uint16
	To   netip.AddrPort
}

// ParseForward reads a rule with DNAT, as iptables or nft wrote it.
func ParseForward(family nft.Family, r nft.RuleInfo) (f Forward, ok bool) {
	var loaded nlsock.Attributes // the expression whose value the next comparison tests
	var loadedBy string
	for name, a := range r.Code.Expressions() {
		switch name {
		case "cmp":
			f.compare(loadedBy, loaded, a.Get(unix.NFTA_CMP_DATA).Get(unix.NFTA_DATA_VALUE))
		case "match":
			f.match(a.Get(unix.NFTA_MATCH_NAME).Text(), a.Get(unix.NFTA_MATCH_INFO))
		case "immediate":
			f.immediate(a.Get(unix.NFTA_IMMEDIATE_DATA).Get(unix.NFTA_DATA_VALUE))
		case "target":
			if info := a.Get(unix.NFTA_TARGET_INFO); a.Get(unix.NFTA_TARGET_NAME).Text() == "DNAT" {
				f.To = parseRange(family, info)
			}
		}
		loaded, loadedBy = a, name
	}
	return f, f.Protocol != 0 && f.Port != 0 && f.To.Addr().IsValid() && f.To.Port() != 0
}

func (f *Forward) compare(loadedBy string, loaded, value nlsock.Attributes) {
	transport := loaded.Get(unix.NFTA_PAYLOAD_BASE).BigUint32() == unix.NFT_PAYLOAD_TRANSPORT_HEADER
	switch {
	case len(value) == 1:
		f.Protocol = value[0]
	case loadedBy == "payload" && transport:
		f.Port = value.BigUint16()
	case loadedBy == "payload":
		f.Addr = value.Addr()
	}
}

func (f *Forward) match(name string, info []byte) {
	destPortAt, known := map[string]int{"tcp": 4, "udp": 4, "sctp": 0}[name]
	if known && len(info) >= destPortAt+2 {
		f.Port = native.Uint16(info[destPortAt:])
	}
}

func (f *Forward) immediate(value nlsock.Attributes) {
	if len(value) == 2 {
		f.To = netip.AddrPortFrom(f.To.Addr(), value.BigUint16())
	} else if addr := value.Addr(); addr.IsValid() {
		f.To = netip.AddrPortFrom(addr, f.To.Port())
	}
}

func parseRange(family nft.Family, info []byte) netip.AddrPort {
	if len(info) < natRangeSize {
		return netip.AddrPort{}
	}
	addr, _ := netip.AddrFromSlice(info[natFirstAddrAt:][:family.Dest().Size])
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(info[natFirstPortAt:]))
}
