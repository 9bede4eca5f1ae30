package hostfw

import (
	"encoding/binary"
)

// blob is one of the structures in linux/netfilter/xt_*.h. It reads as zero past its end.
type blob []byte

func (b blob) bytes(at, size int) []byte {
	field := make([]byte, size)
	copy(field, b[min(at, len(b)):])
	return field
}

func (b blob) u8(at int) uint8   { return b.bytes(at, 1)[0] }
func (b blob) u16(at int) uint16 { return binary.NativeEndian.Uint16(b.bytes(at, 2)) }
func (b blob) u32(at int) uint32 { return binary.NativeEndian.Uint32(b.bytes(at, 4)) }

// xtMatch runs an iptables match, which is the same under both back ends.
func (w *walk) xtMatch(name string, revision uint32, info blob) truth {
	switch {
	case name == "comment":
		return yes
	case name == "udp":
		return w.xtPorts(info, info.u8(8))
	case name == "tcp" && info.u8(8) == 0: // no option is asked for
		const invertFlags = 4
		return min(w.xtPorts(info, info.u8(11)),
			truthOf(tcpSYN&info.u8(9) == info.u8(10)).invertedIf(info.u8(11)&invertFlags != 0))
	case name == "multiport" && revision == 1:
		return w.xtMultiport(info)
	case name == "state":
		return truthOf(info.u32(0)&uint32(w.xtState()) != 0)
	case name == "conntrack" && revision >= 2:
		return w.xtConntrack(info)
	case name == "mark" && revision == 1 && !w.marked:
		return truthOf(info.u32(0) == 0).invertedIf(info.u8(8) != 0)
	case name == "addrtype" && revision == 1:
		return w.xtAddrType(info)
	}
	return maybe
}

func (w *walk) xtPorts(info blob, invert uint8) truth {
	return min(
		truthOf(info.u16(0) <= anySourcePort && anySourcePort <= info.u16(2)).invertedIf(invert&1 != 0),
		truthOf(info.u16(4) <= w.port && w.port <= info.u16(6)).invertedIf(invert&2 != 0))
}

func (w *walk) xtMultiport(info blob) truth {
	const (
		sourceOnly, destOnly          = 0, 1
		portsAt, isRangeAt, invertsAt = 2, 32, 47
	)
	found := false
	for i := 0; i < int(info.u8(1)); i++ {
		first := info.u16(portsAt + 2*i)
		if info.u8(isRangeAt+i) != 0 {
			i++
		}
		last := info.u16(portsAt + 2*i)
		found = found || info.u8(0) != destOnly && first <= anySourcePort && anySourcePort <= last ||
			info.u8(0) != sourceOnly && first <= w.port && w.port <= last
	}
	return truthOf(found).invertedIf(info.u8(invertsAt) != 0)
}

func (w *walk) xtState() uint16 {
	if w.untracked {
		return xtStateUntracked
	}
	return stateNew
}

func (w *walk) xtConntrack(info blob) truth {
	const (
		flagsAt, invertsAt, statesAt = 146, 148, 150
		byState, stateAlias          = 1, 1 << 13
	)
	result := yes
	if info.u16(flagsAt)&^(byState|stateAlias) != 0 {
		result = maybe
	}
	if info.u16(flagsAt)&byState != 0 {
		result = min(result, truthOf(info.u16(statesAt)&w.xtState() != 0).invertedIf(info.u16(invertsAt)&byState != 0))
	}
	return result
}

func (w *walk) xtAddrType(info blob) truth {
	const invertSource, invertDest = 1, 2
	result, flags := yes, info.u32(4)
	if flags&^(invertSource|invertDest) != 0 {
		return maybe
	}
	if types := info.u16(0); types != 0 {
		result = truthOf(types&(1<<w.addrType(false)) != 0).invertedIf(flags&invertSource != 0)
	}
	if types := info.u16(2); types != 0 {
		result = min(result, truthOf(types&(1<<w.addrType(true)) != 0).invertedIf(flags&invertDest != 0))
	}
	return result
}

func (w *walk) xtTarget(name string) verdict {
	switch name {
	case "REJECT":
		return verdict{code: verdictDrop}
	case "MARK", "CONNMARK", "HMARK", "TPROXY":
		w.marked = true
		return carryOn
	case "LOG", "NFLOG", "TCPMSS", "TRACE", "CHECKSUM":
		return carryOn
	}
	return verdict{code: verdictAccept}
}
