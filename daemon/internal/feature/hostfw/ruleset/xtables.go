package ruleset

import (
	"github.com/podway/podway/daemon/internal/kernel/xtables"
)

// parseMatch reads an iptables match, which is the same under both back ends.
func parseMatch(name string, revision uint32, info xtables.Blob) []Step {
	switch {
	case name == "comment":
		return nil
	case name == "udp":
		return parsePorts(info, info.U8(8))
	case name == "tcp" && info.U8(8) == 0: // no option is asked for
		const invertFlags = 4
		flags := TCPFlags{Mask: info.U8(9), Value: info.U8(10), Inverted: info.U8(11)&invertFlags != 0}
		return append(parsePorts(info, info.U8(11)), flags)
	case name == "multiport" && revision == 1:
		return []Step{parseMultiport(info)}
	case name == "state":
		return []Step{parseState(info.U32(0), false)}
	case name == "conntrack" && revision >= 2:
		return parseConntrack(info)
	case name == "mark" && revision == 1:
		return []Step{Mark{Value: info.U32(0), Inverted: info.U8(8) != 0}}
	case name == "addrtype" && revision == 1:
		return parseAddrType(info)
	}
	return []Step{Unknown{}}
}

func parsePorts(info xtables.Blob, invert uint8) []Step {
	return []Step{
		Ports{Source: true, Ranges: [][2]uint16{{info.U16(0), info.U16(2)}}, Inverted: invert&1 != 0},
		Ports{Dest: true, Ranges: [][2]uint16{{info.U16(4), info.U16(6)}}, Inverted: invert&2 != 0},
	}
}

func parseMultiport(info xtables.Blob) Ports {
	const (
		sourceOnly, destOnly          = 0, 1
		portsAt, isRangeAt, invertsAt = 2, 32, 47
	)
	ports := Ports{Source: info.U8(0) != destOnly, Dest: info.U8(0) != sourceOnly, Inverted: info.U8(invertsAt) != 0}
	for i := 0; i < int(info.U8(1)); i++ {
		first := info.U16(portsAt + 2*i)
		if info.U8(isRangeAt+i) != 0 {
			i++
		}
		ports.Ranges = append(ports.Ranges, [2]uint16{first, info.U16(portsAt + 2*i)})
	}
	return ports
}

func parseState(bits uint32, inverted bool) State {
	const stateNew, stateDNAT, stateUntracked = 1 << 3, 1 << 7, 1 << 8
	return State{
		New: bits&stateNew != 0, DNAT: bits&stateDNAT != 0, Untracked: bits&stateUntracked != 0, Inverted: inverted,
	}
}

func parseConntrack(info xtables.Blob) (steps []Step) {
	const (
		flagsAt, invertsAt, statesAt = 146, 148, 150
		byState, stateAlias          = 1, 1 << 13
	)
	if info.U16(flagsAt)&^(byState|stateAlias) != 0 {
		steps = append(steps, Unknown{})
	}
	if info.U16(flagsAt)&byState != 0 {
		steps = append(steps, parseState(uint32(info.U16(statesAt)), info.U16(invertsAt)&byState != 0))
	}
	return steps
}

func parseAddrType(info xtables.Blob) (steps []Step) {
	const invertSource, invertDest = 1, 2
	flags := info.U32(4)
	if flags&^(invertSource|invertDest) != 0 {
		return []Step{Unknown{}}
	}
	if types := info.U16(0); types != 0 {
		steps = append(steps, AddrType{Types: types, Inverted: flags&invertSource != 0})
	}
	if types := info.U16(2); types != 0 {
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
