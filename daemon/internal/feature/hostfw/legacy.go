package hostfw

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
)

// From linux/netfilter_ipv4/ip_tables.h and its IPv6 twin.
const (
	getInfo, getEntries = 64, 65
	// struct ipt_getinfo
	infoSize, hookEntriesAt, underflowsAt, tableSizeAt = 84, 36, 56, 80
	// struct ipt_get_entries
	entriesSizeAt, entriesAt = 32, 40
	// struct xt_entry_match and xt_entry_target
	extensionNameAt, extensionRevisionAt, extensionDataAt = 2, 31, 32
	legacyReturn                                          = -5
	// A chain starts with a rule that has this target and holds its name.
	chainHead, chainNameSize = "ERROR", 30
)

// layout is where struct ipt_entry and struct ip6t_entry differ.
type layout struct {
	tablesFile                                    string
	domain, level                                 int
	addrSize, flagsAt, targetOffsetAt, headerSize int
	gotoFlag, unknownFlags                        uint8
}

var layouts = map[nft.Family]layout{
	nft.IPv4: {"/proc/net/ip_tables_names", unix.AF_INET, unix.SOL_IP, 4, 82, 88, 112, 2, 1},
	nft.IPv6: {"/proc/net/ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6, 16, 131, 140, 168, 4, 2},
}

// hasLegacy must precede a read, which would otherwise load the module and create the table.
func hasLegacy(f nft.Family) bool {
	names, _ := os.ReadFile(layouts[f].tablesFile)
	return slices.Contains(strings.Fields(string(names)), filterTable)
}

// legacyTable is the filter table, in which a rule is known by its offset.
type legacyTable struct {
	layout
	info, entries blob
	// starts has the first rule of each chain that a user made, and names is its inverse.
	starts map[string]int
	names  map[int]string
}

var builtIn = map[string]hook{"INPUT": input, forwardChain: forward}

func readLegacy(f nft.Family) (chains []*baseChain, err error) {
	if !hasLegacy(f) {
		return nil, nil
	}
	t := &legacyTable{layout: layouts[f], starts: map[string]int{}, names: map[int]string{}}
	socket, err := unix.Socket(t.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	ask := func(option uintptr, buffer blob) error {
		copy(buffer, filterTable)
		size := uint32(len(buffer))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), uintptr(t.level), option,
			uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno != 0 {
			return fmt.Errorf("reading the filter table of %s-legacy: %w", iptables(f), errno)
		}
		return nil
	}
	t.info = make(blob, infoSize)
	if err := ask(getInfo, t.info); err != nil {
		return nil, err
	}
	buffer := make(blob, entriesAt+t.info.u32(tableSizeAt))
	binary.NativeEndian.PutUint32(buffer[entriesSizeAt:], t.info.u32(tableSizeAt))
	if err := ask(getEntries, buffer); err != nil {
		return nil, err
	}
	t.entries = buffer[entriesAt:]
	for at := 0; at < len(t.entries) && t.next(at) > at; at = t.next(at) {
		if target := at + int(t.entries.u16(at+t.targetOffsetAt)); t.extension(target) == chainHead {
			name := cString(t.entries.bytes(target+extensionDataAt, chainNameSize))
			t.starts[name], t.names[t.next(at)] = t.next(at), name
		}
	}
	for name, h := range builtIn {
		_, policy := t.target(int(t.info.u32(underflowsAt + 4*int(h))))
		chains = append(chains, &baseChain{
			table: tableID{uint8(f), filterTable}, name: name, hook: h, policyDrops: policy == -verdictDrop-1,
			legacy: true, rules: t,
		})
	}
	return chains, nil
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

func (t *legacyTable) chain(name string) (rules []rule) {
	at, end := t.starts[name], len(t.entries)
	if h, ok := builtIn[name]; ok {
		at, end = int(t.info.u32(hookEntriesAt+4*int(h))), int(t.info.u32(underflowsAt+4*int(h)))
	}
	for ; at < end && t.next(at) > at; at = t.next(at) {
		if target, _ := t.target(at); target == chainHead {
			break
		}
		entry := at
		rules = append(rules, func(w *walk) (truth, verdict) { return t.evaluate(w, entry) })
	}
	return rules
}

func (t *legacyTable) evaluate(w *walk, at int) (truth, verdict) {
	matches, end := t.matchHeader(w, t.entries[at:]), at+int(t.entries.u16(at+t.targetOffsetAt))
	for m := at + t.headerSize; m < end && matches != no; m += max(int(t.entries.u16(m)), extensionDataAt) {
		data := t.entries[min(m+extensionDataAt, len(t.entries)):]
		matches = min(matches, w.xtMatch(t.extension(m), uint32(t.entries.u8(m+extensionRevisionAt)), data))
	}
	switch name, code := t.target(at); {
	case matches == no || name == "" && int(code) == t.next(at):
		return matches, carryOn
	case name != "":
		return matches, w.xtTarget(name)
	case code == legacyReturn:
		return matches, verdict{code: unix.NFT_RETURN}
	case code < 0:
		return matches, verdict{code: -code - 1}
	case t.entries.u8(at+t.flagsAt)&t.gotoFlag != 0:
		return matches, verdict{unix.NFT_GOTO, t.names[int(code)]}
	default:
		return matches, verdict{unix.NFT_JUMP, t.names[int(code)]}
	}
}

// matchHeader runs struct ipt_ip: two addresses and their masks, two link names and theirs, and the protocol.
func (t *legacyTable) matchHeader(w *walk, entry blob) truth {
	const invertIn, invertOut, invertSource, invertDest, invertProtocol = 0x01, 0x02, 0x08, 0x10, 0x40
	inverts := entry.u8(t.flagsAt + 1)
	masked := func(got []byte, at int, invert uint8) truth {
		same := true
		for i, b := range got {
			same = same && (b^entry.u8(at+i))&entry.u8(at+2*len(got)+i) == 0
		}
		return truthOf(same).invertedIf(inverts&invert != 0)
	}
	linksAt := 4 * t.addrSize
	result := min(masked(w.from.AsSlice(), 0, invertSource), masked(w.to.AsSlice(), t.addrSize, invertDest),
		masked(linkName(w.in.Name), linksAt, invertIn), masked(linkName(w.out.Name), linksAt+unix.IFNAMSIZ, invertOut))
	if protocol := entry.u16(linksAt + 4*unix.IFNAMSIZ); protocol != 0 {
		result = min(result, truthOf(protocol == uint16(w.protocol)).invertedIf(inverts&invertProtocol != 0))
	}
	if entry.u8(t.flagsAt)&t.unknownFlags != 0 {
		result = min(result, maybe)
	}
	return result
}
