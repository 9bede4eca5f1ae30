// Package xtables reads a table of legacy iptables, and deletes rules and chains from it.
package xtables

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

// From linux/netfilter_ipv4/ip_tables.h and its IPv6 twin, for 64 bits.
const (
	getInfo, getEntries, setReplace, addCounters = 64, 65, 64, 65
	// struct ipt_getinfo
	infoSize, validHooksAt, hooksAt, policiesAt, countAt, sizeAt = 84, 32, 36, 56, 76, 80
	// struct ipt_get_entries and struct xt_counters_info
	headerSize, headerNumberAt = 40, 32
	// struct xt_entry_match and struct xt_entry_target
	extensionNameAt, revisionAt, dataAt = 2, 31, 32
	nameSize, counterSize               = 32, 16
	// A chain starts with a rule that has this target and holds its name. One more ends the table.
	chainHead = "ERROR"
)

type layout struct {
	tablesFile                               string
	domain, level, targetOffsetAt, entrySize int
}

var (
	layouts = map[nft.Family]layout{
		nft.IPv4: {"/proc/thread-self/net/ip_tables_names", unix.AF_INET, unix.SOL_IP, 88, 112},
		nft.IPv6: {"/proc/thread-self/net/ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6, 140, 168},
	}
	order = binary.NativeEndian
)

// Table is a copy of a table, in which a rule is known by its offset.
type Table struct {
	layout
	name string
	// Info is the kernel's struct ipt_getinfo, and Entries its rules.
	Info, Entries Blob
}

// Parse returns the table that the kernel's struct ipt_getinfo and its entries describe.
func Parse(f nft.Family, info, entries []byte) *Table {
	return &Table{layout: layouts[f], Info: info, Entries: entries}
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

// Chains returns the names of the chains that users made in a table.
func Chains(f nft.Family, table string) (names []string, err error) {
	t, err := Read(f, table)
	if t == nil {
		return nil, err
	}
	for e := range t.EntriesFrom(0) {
		if name := e.Starts(); name != "" && name != chainHead {
			names = append(names, name)
		}
	}
	return names, nil
}
