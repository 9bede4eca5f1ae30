// Package xtables reads a table of legacy iptables, and empties a chain of it.
package xtables

import (
	"encoding/binary"
	"fmt"
	"iter"
	"os"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
)

// From linux/netfilter_ipv4/ip_tables.h and its IPv6 twin, for 64 bits.
const (
	getInfo, getEntries, setReplace, addCounters = 64, 65, 64, 65
	// struct ipt_getinfo
	infoSize, validHooksAt, hooksAt, countAt, sizeAt = 84, 32, 36, 76, 80
	// struct ipt_get_entries and struct xt_counters_info
	headerSize, headerNumberAt = 40, 32
	// struct xt_entry_target
	targetNameAt, targetDataAt = 2, 32
	nameSize, counterSize      = 32, 16
	// A chain starts with a rule that has this target and holds its name. One more ends the table.
	chainHead = "ERROR"
)

type layout struct {
	tablesFile                    string
	domain, level, targetOffsetAt int
}

var (
	layouts = map[nft.Family]layout{
		nft.IPv4: {"/proc/thread-self/net/ip_tables_names", unix.AF_INET, unix.SOL_IP, 88},
		nft.IPv6: {"/proc/thread-self/net/ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6, 140},
	}
	order = binary.NativeEndian
)

// Table is a copy of a table, in which a rule is known by its offset.
type Table struct {
	layout
	name string
	// Info is the kernel's struct ipt_getinfo, and Entries its rules.
	Info, Entries []byte
}

// Exists reports whether a table is in use. Asking for one that is not would load its module and create it.
func Exists(f nft.Family, name string) bool {
	names, _ := os.ReadFile(layouts[f].tablesFile)
	return slices.Contains(strings.Fields(string(names)), name)
}

// Read returns a table, or nil if it is not in use.
func Read(f nft.Family, name string) (*Table, error) {
	if !Exists(f, name) {
		return nil, nil
	}
	t := &Table{layout: layouts[f], name: name, Info: make([]byte, infoSize)}
	if err := t.call(unix.SYS_GETSOCKOPT, getInfo, t.Info); err != nil {
		return nil, err
	}
	size := order.Uint32(t.Info[sizeAt:])
	buffer := make([]byte, headerSize+size)
	order.PutUint32(buffer[headerNumberAt:], size)
	if err := t.call(unix.SYS_GETSOCKOPT, getEntries, buffer); err != nil {
		return nil, err
	}
	t.Entries = buffer[headerSize:]
	return t, nil
}

// call passes a structure that starts with the table's name.
func (t *Table) call(trap, option uintptr, buffer []byte) error {
	socket, err := unix.Socket(t.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	copy(buffer, t.name)
	var errno unix.Errno
	if size := uint32(len(buffer)); trap == unix.SYS_GETSOCKOPT {
		_, _, errno = unix.Syscall6(trap, uintptr(socket), uintptr(t.level), option,
			uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
	} else {
		_, _, errno = unix.Syscall6(trap, uintptr(socket), uintptr(t.level), option,
			uintptr(unsafe.Pointer(&buffer[0])), uintptr(size), 0)
	}
	if errno != 0 {
		return fmt.Errorf("table %s of legacy iptables: %w", t.name, errno)
	}
	return nil
}

// rules yields the offset of each rule, and its target.
func (t *Table) rules() iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for at := 0; at < len(t.Entries); {
			offsets := t.Entries[at+t.targetOffsetAt:]
			target, next := at+int(order.Uint16(offsets)), at+int(order.Uint16(offsets[2:]))
			if !yield(at, t.Entries[target:next]) {
				return
			}
			at = next
		}
	}
}

func targetName(target []byte) string {
	return unix.ByteSliceToString(target[targetNameAt : targetDataAt-1])
}

// Chains returns the names of the chains that users made in a table.
func Chains(f nft.Family, table string) (names []string, err error) {
	t, err := Read(f, table)
	if t == nil {
		return nil, err
	}
	for _, target := range t.rules() {
		if targetName(target) != chainHead {
			continue
		}
		if name := unix.ByteSliceToString(target[targetDataAt:]); name != chainHead {
			names = append(names, name)
		}
	}
	return names, nil
}

// span is a stretch of rules: its offsets, and the numbers of its first rule and of the one after its last.
type span struct{ start, end, first, after int }

// chain finds the rules of a chain that a user made, less the one that returns from its end.
func (t *Table) chain(name string) span {
	var offsets []int
	head := -1
	for at, target := range t.rules() {
		isHead := targetName(target) == chainHead
		if isHead && head >= 0 {
			return span{offsets[head+1], offsets[len(offsets)-1], head + 1, len(offsets) - 1}
		}
		if isHead && unix.ByteSliceToString(target[targetDataAt:]) == name {
			head = len(offsets)
		}
		offsets = append(offsets, at)
	}
	return span{}
}

// HasRules reports whether a chain that a user made exists, and has a rule.
func (t *Table) HasRules(chain string) bool {
	s := t.chain(chain)
	return s.end > s.start
}

// Flush deletes the rules of a chain that a user made. All other rules keep their counters.
// The kernel refuses it if another program has added or deleted a rule meanwhile.
func Flush(f nft.Family, table, chain string) error {
	t, err := Read(f, table)
	if t == nil || !t.HasRules(chain) {
		return err
	}
	cut := t.chain(chain)
	shift := func(offset []byte) {
		if at := int32(order.Uint32(offset)); int(at) >= cut.end { // a verdict is negative
			order.PutUint32(offset, uint32(int(at)-(cut.end-cut.start)))
		}
	}
	for _, target := range t.rules() {
		if targetName(target) == "" {
			shift(target[targetDataAt:])
		}
	}
	hooks := t.Info[hooksAt:countAt] // the first and the last rule of each built-in chain
	for offset := range slices.Chunk(hooks, 4) {
		shift(offset)
	}
	entries := slices.Delete(t.Entries, cut.start, cut.end)
	oldCount := order.Uint32(t.Info[countAt:])
	count := oldCount - uint32(cut.after-cut.first)

	// struct ipt_replace, through which the kernel returns the old counters.
	counters := make([]byte, oldCount*counterSize)
	var pinned runtime.Pinner
	pinned.Pin(&counters[0])
	defer pinned.Unpin()
	replace := append(make([]byte, nameSize), t.Info[validHooksAt:hooksAt]...)
	replace = order.AppendUint32(order.AppendUint32(replace, count), uint32(len(entries)))
	replace = order.AppendUint32(append(replace, hooks...), oldCount)
	replace = order.AppendUint64(replace, uint64(uintptr(unsafe.Pointer(&counters[0]))))
	if err := t.call(unix.SYS_SETSOCKOPT, setReplace, append(replace, entries...)); err != nil {
		return err
	}
	header := make([]byte, headerSize)
	order.PutUint32(header[headerNumberAt:], count)
	kept := slices.Delete(counters, cut.first*counterSize, cut.after*counterSize)
	return t.call(unix.SYS_SETSOCKOPT, addCounters, slices.Concat(header, kept))
}
