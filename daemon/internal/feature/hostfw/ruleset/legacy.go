package ruleset

import (
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/xtables"
	"github.com/podway/podway/internal/kernel/nft"
)

// legacyReturn is the verdict RETURN.
const legacyReturn = -5

// layout is where struct ipt_entry and struct ip6t_entry differ.
type layout struct {
	addrSize, flagsAt      int
	gotoFlag, unknownFlags uint8
}

var layouts = map[nft.Family]layout{
	nft.IPv4: {4, 82, 2, 1},
	nft.IPv6: {16, 131, 4, 2},
}

// HasLegacy reports whether legacy iptables has a filter table.
func HasLegacy(f nft.Family) bool { return xtables.Exists(f, FilterTable) }

// legacyTable is the filter table, in which a rule is known by its offset.
type legacyTable struct {
	layout
	*xtables.Table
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
		layout: layouts[f], Table: xtables.Parse(f, info, entries),
		starts: map[string]int{}, names: map[int]string{}, chains: map[string][]Rule{},
	}
	for e := range t.EntriesFrom(0) {
		if name := e.Starts(); name != "" {
			t.starts[name], t.names[e.Next] = e.Next, name
		}
	}
	for name, h := range builtIn {
		_, policyAt := t.BuiltIn(int(h))
		policy := int32(t.Entry(policyAt).Target.Data.U32(0))
		chains = append(chains, &BaseChain{
			Table: nft.TableID{Family: uint8(f), Name: FilterTable}, Name: name, Hook: h,
			PolicyDrops: policy == -Drop-1, Legacy: true, Rules: t,
		})
	}
	return chains
}

func (t *legacyTable) Chain(name string) []Rule {
	rules, known := t.chains[name]
	if known {
		return rules
	}
	at, end := t.starts[name], len(t.Entries)
	if h, ok := builtIn[name]; ok {
		at, end = t.BuiltIn(int(h))
	}
	for e := range t.EntriesFrom(at) {
		if e.At >= end || e.Starts() != "" {
			break
		}
		rules = append(rules, t.parseRule(e))
	}
	t.chains[name] = rules
	return rules
}

func (t *legacyTable) parseRule(e xtables.Entry) Rule {
	rule := t.parseHeader(e.Header)
	for _, m := range e.Matches() {
		rule = append(rule, parseMatch(m.Name, m.Revision, m.Data)...)
	}
	switch name, code := e.Target.Name, int32(e.Target.Data.U32(0)); {
	case name != "":
		return append(rule, parseTarget(name)...)
	case int(code) == e.Next: // it only counts
		return rule
	case code == legacyReturn:
		return append(rule, Verdict{Code: unix.NFT_RETURN})
	case code < 0:
		return append(rule, Verdict{Code: -code - 1})
	case e.Header.U8(t.flagsAt)&t.gotoFlag != 0:
		return append(rule, Verdict{Code: unix.NFT_GOTO, Chain: t.names[int(code)]})
	default:
		return append(rule, Verdict{Code: unix.NFT_JUMP, Chain: t.names[int(code)]})
	}
}

// parseHeader reads struct ipt_ip: two addresses and their masks, two link names and theirs, and the protocol.
func (t *legacyTable) parseHeader(entry xtables.Blob) Rule {
	const invertIn, invertOut, invertSource, invertDest, invertProtocol = 0x01, 0x02, 0x08, 0x10, 0x40
	inverts := entry.U8(t.flagsAt + 1)
	masked := func(field HeaderField, at, size int, invert uint8) Header {
		return Header{
			Field: field, Value: entry.Bytes(at, size), Mask: entry.Bytes(at+2*size, size),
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
	if protocol := entry.U16(linksAt + 4*unix.IFNAMSIZ); protocol != 0 {
		rule = append(rule, Header{
			Field: Protocol, Value: []byte{byte(protocol)}, Mask: []byte{0xff}, Inverted: inverts&invertProtocol != 0,
		})
	}
	if entry.U8(t.flagsAt)&t.unknownFlags != 0 {
		rule = append(rule, Unknown{})
	}
	return rule
}
