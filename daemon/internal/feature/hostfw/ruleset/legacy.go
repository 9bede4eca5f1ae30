package ruleset

import (
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/xtables"
	"github.com/podway/podway/internal/kernel/nft"
)

// From linux/netfilter_ipv4/ip_tables.h and its IPv6 twin.
const (
	// struct ipt_getinfo
	hookEntriesAt, underflowsAt = 36, 56
	// struct xt_entry_match and xt_entry_target
	extensionNameAt, extensionRevisionAt, extensionDataAt = 2, 31, 32
	legacyReturn                                          = -5
	// A chain starts with a rule that has this target and holds its name.
	chainHead, chainNameSize = "ERROR", 30
)

// layout is where struct ipt_entry and struct ip6t_entry differ.
type layout struct {
	addrSize, flagsAt, targetOffsetAt, headerSize int
	gotoFlag, unknownFlags                        uint8
}

var layouts = map[nft.Family]layout{
	nft.IPv4: {4, 82, 88, 112, 2, 1},
	nft.IPv6: {16, 131, 140, 168, 4, 2},
}

// HasLegacy reports whether legacy iptables has a filter table.
func HasLegacy(f nft.Family) bool { return xtables.Exists(f, FilterTable) }

// legacyTable is the filter table, in which a rule is known by its offset.
type legacyTable struct {
	layout
	info, entries blob
	// starts has the first rule of each chain that a user made, and names is its inverse.
	starts map[string]int
	names  map[int]string
	chains map[string][]Rule
}

func readLegacy(f nft.Family) ([]*BaseChain, error) {
	table, err := xtables.Read(f, FilterTable)
	if table == nil {
		return nil, err
	}
	return ParseLegacy(f, table.Info, table.Entries), nil
}

// ParseLegacy reads a filter table from the kernel's struct ipt_getinfo and its entries.
func ParseLegacy(f nft.Family, info, entries []byte) (chains []*BaseChain) {
	t := &legacyTable{
		layout: layouts[f], info: info, entries: entries,
		starts: map[string]int{}, names: map[int]string{}, chains: map[string][]Rule{},
	}
	for at := 0; at < len(t.entries) && t.next(at) > at; at = t.next(at) {
		if target := at + int(t.entries.u16(at+t.targetOffsetAt)); t.extension(target) == chainHead {
			name := cString(t.entries.bytes(target+extensionDataAt, chainNameSize))
			t.starts[name], t.names[t.next(at)] = t.next(at), name
		}
	}
	for name, h := range builtIn {
		_, policy := t.target(int(t.info.u32(underflowsAt + 4*int(h))))
		chains = append(chains, &BaseChain{
			Table: nft.TableID{Family: uint8(f), Name: FilterTable}, Name: name, Hook: h,
			PolicyDrops: policy == -Drop-1, Legacy: true, Rules: t,
		})
	}
	return chains
}

func (t *legacyTable) next(at int) int { return at + int(t.entries.u16(at+t.targetOffsetAt+2)) }

// target returns an extension's name, or else a jump's offset or a negative verdict.
func (t *legacyTable) target(at int) (name string, code int32) {
	at += int(t.entries.u16(at + t.targetOffsetAt))
	return t.extension(at), int32(t.entries.u32(at + extensionDataAt))
}

func (t *legacyTable) extension(at int) string {
	return cString(t.entries.bytes(at+extensionNameAt, extensionRevisionAt-extensionNameAt))
}

func (t *legacyTable) Chain(name string) []Rule {
	rules, known := t.chains[name]
	if known {
		return rules
	}
	at, end := t.starts[name], len(t.entries)
	if h, ok := builtIn[name]; ok {
		at, end = int(t.info.u32(hookEntriesAt+4*int(h))), int(t.info.u32(underflowsAt+4*int(h)))
	}
	for ; at < end && t.next(at) > at; at = t.next(at) {
		if target, _ := t.target(at); target == chainHead {
			break
		}
		rules = append(rules, t.parseRule(at))
	}
	t.chains[name] = rules
	return rules
}

func (t *legacyTable) parseRule(at int) Rule {
	rule, end := t.parseHeader(t.entries.from(at)), at+int(t.entries.u16(at+t.targetOffsetAt))
	for m := at + t.headerSize; m < end; m += max(int(t.entries.u16(m)), extensionDataAt) {
		revision := uint32(t.entries.u8(m + extensionRevisionAt))
		rule = append(rule, parseMatch(t.extension(m), revision, t.entries.from(m+extensionDataAt))...)
	}
	switch name, code := t.target(at); {
	case name != "":
		return append(rule, parseTarget(name)...)
	case int(code) == t.next(at): // it only counts
		return rule
	case code == legacyReturn:
		return append(rule, Verdict{Code: unix.NFT_RETURN})
	case code < 0:
		return append(rule, Verdict{Code: -code - 1})
	case t.entries.u8(at+t.flagsAt)&t.gotoFlag != 0:
		return append(rule, Verdict{Code: unix.NFT_GOTO, Chain: t.names[int(code)]})
	default:
		return append(rule, Verdict{Code: unix.NFT_JUMP, Chain: t.names[int(code)]})
	}
}

// parseHeader reads struct ipt_ip: two addresses and their masks, two link names and theirs, and the protocol.
func (t *legacyTable) parseHeader(entry blob) Rule {
	const invertIn, invertOut, invertSource, invertDest, invertProtocol = 0x01, 0x02, 0x08, 0x10, 0x40
	inverts := entry.u8(t.flagsAt + 1)
	masked := func(field HeaderField, at, size int, invert uint8) Header {
		return Header{
			Field: field, Value: entry.bytes(at, size), Mask: entry.bytes(at+2*size, size),
			Inverted: inverts&invert != 0,
		}
	}
	linksAt := 4 * t.addrSize
	rule := Rule{
		masked(SourceAddr, 0, t.addrSize, invertSource),
		masked(DestAddr, t.addrSize, t.addrSize, invertDest),
		masked(InName, linksAt, unix.IFNAMSIZ, invertIn),
		masked(OutName, linksAt+unix.IFNAMSIZ, unix.IFNAMSIZ, invertOut),
	}
	if protocol := entry.u16(linksAt + 4*unix.IFNAMSIZ); protocol != 0 {
		rule = append(rule, Header{
			Field: Protocol, Value: []byte{byte(protocol)}, Mask: []byte{0xff}, Inverted: inverts&invertProtocol != 0,
		})
	}
	if entry.u8(t.flagsAt)&t.unknownFlags != 0 {
		rule = append(rule, Unknown{})
	}
	return rule
}
