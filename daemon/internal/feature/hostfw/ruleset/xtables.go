package ruleset

import (
	"bytes"
	"encoding/binary"
)

// blob is one of the structures in linux/netfilter/xt_*.h. It reads as zero past its end.
type blob []byte

func (b blob) from(at int) blob { return b[min(max(at, 0), len(b)):] }

func (b blob) bytes(at, size int) []byte {
	field := make([]byte, size)
	copy(field, b.from(at))
	return field
}

func (b blob) u8(at int) uint8   { return b.bytes(at, 1)[0] }
func (b blob) u16(at int) uint16 { return binary.NativeEndian.Uint16(b.bytes(at, 2)) }
func (b blob) u32(at int) uint32 { return binary.NativeEndian.Uint32(b.bytes(at, 4)) }

func cString(b []byte) string {
	before, _, _ := bytes.Cut(b, []byte{0})
	return string(before)
}

// parseMatch reads an iptables match, which is the same under both back ends.
func parseMatch(name string, revision uint32, info blob) []Step {
	switch {
	case name == "comment":
		return nil
	case name == "udp":
		return parsePorts(info, info.u8(8))
	case name == "tcp" && info.u8(8) == 0: // no option is asked for
		const invertFlags = 4
		flags := TCPFlags{Mask: info.u8(9), Value: info.u8(10), Inverted: info.u8(11)&invertFlags != 0}
		return append(parsePorts(info, info.u8(11)), flags)
	case name == "multiport" && revision == 1:
		return []Step{parseMultiport(info)}
	case name == "state":
		return []Step{parseState(info.u32(0), false)}
	case name == "conntrack" && revision >= 2:
		return parseConntrack(info)
	case name == "mark" && revision == 1:
		return []Step{Mark{Value: info.u32(0), Inverted: info.u8(8) != 0}}
	case name == "addrtype" && revision == 1:
		return parseAddrType(info)
	}
	return []Step{Unknown{}}
}

func parsePorts(info blob, invert uint8) []Step {
	return []Step{
		Ports{Source: true, Ranges: [][2]uint16{{info.u16(0), info.u16(2)}}, Inverted: invert&1 != 0},
		Ports{Dest: true, Ranges: [][2]uint16{{info.u16(4), info.u16(6)}}, Inverted: invert&2 != 0},
	}
}

func parseMultiport(info blob) Ports {
	const (
		sourceOnly, destOnly          = 0, 1
		portsAt, isRangeAt, invertsAt = 2, 32, 47
	)
	ports := Ports{Source: info.u8(0) != destOnly, Dest: info.u8(0) != sourceOnly, Inverted: info.u8(invertsAt) != 0}
	for i := 0; i < int(info.u8(1)); i++ {
		first := info.u16(portsAt + 2*i)
		if info.u8(isRangeAt+i) != 0 {
			i++
		}
		ports.Ranges = append(ports.Ranges, [2]uint16{first, info.u16(portsAt + 2*i)})
	}
	return ports
}

func parseState(bits uint32, inverted bool) State {
	const stateNew, stateUntracked = 1 << 3, 1 << 8
	return State{New: bits&stateNew != 0, Untracked: bits&stateUntracked != 0, Inverted: inverted}
}

func parseConntrack(info blob) (steps []Step) {
	const (
		flagsAt, invertsAt, statesAt = 146, 148, 150
		byState, stateAlias          = 1, 1 << 13
	)
	if info.u16(flagsAt)&^(byState|stateAlias) != 0 {
		steps = append(steps, Unknown{})
	}
	if info.u16(flagsAt)&byState != 0 {
		steps = append(steps, parseState(uint32(info.u16(statesAt)), info.u16(invertsAt)&byState != 0))
	}
	return steps
}

func parseAddrType(info blob) (steps []Step) {
	const invertSource, invertDest = 1, 2
	flags := info.u32(4)
	if flags&^(invertSource|invertDest) != 0 {
		return []Step{Unknown{}}
	}
	if types := info.u16(0); types != 0 {
		steps = append(steps, AddrType{Types: types, Inverted: flags&invertSource != 0})
	}
	if types := info.u16(2); types != 0 {
		steps = append(steps, AddrType{Dest: true, Types: types, Inverted: flags&invertDest != 0})
	}
	return steps
}

func parseTarget(name string) []Step {
	switch name {
	case "REJECT":
		return []Step{Verdict{Code: Drop}}
	case "MARK", "CONNMARK", "HMARK", "TPROXY":
		return []Step{Marks{}}
	case "LOG", "NFLOG", "TCPMSS", "TRACE", "CHECKSUM":
		return nil
	}
	return []Step{Verdict{Code: Accept}}
}
