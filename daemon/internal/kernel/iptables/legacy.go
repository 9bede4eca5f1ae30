package iptables

import (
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
	getInfo, getEntries      = 64, 65
	infoSize, tableSizeAt    = 84, 80 // struct ipt_getinfo
	entriesSizeAt, entriesAt = 32, 40 // struct ipt_get_entries
)

// HasLegacy reports whether legacy iptables has a table. Asking for it would load the module and create it.
func HasLegacy(family nft.Family, table string) bool {
	names, _ := os.ReadFile("/proc/net/" + strings.Replace(Program(family), "tables", "_tables_names", 1))
	return slices.Contains(strings.Fields(string(names)), table)
}

// ReadLegacy returns a table of legacy iptables as a struct ipt_getinfo and the rules. Both are nil if there is none.
func ReadLegacy(family nft.Family, table string) (info, entries []byte, err error) {
	if !HasLegacy(family, table) {
		return nil, nil, nil
	}
	domain, level := unix.AF_INET, unix.SOL_IP
	if family == nft.IPv6 {
		domain, level = unix.AF_INET6, unix.SOL_IPV6
	}
	socket, err := unix.Socket(domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	defer unix.Close(socket)
	ask := func(option uintptr, buffer []byte) error {
		copy(buffer, table)
		size := uint32(len(buffer))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), uintptr(level), option,
			uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno != 0 {
			return fmt.Errorf("reading the %s table of %s-legacy: %w", table, Program(family), errno)
		}
		return nil
	}
	info = make([]byte, infoSize)
	if err := ask(getInfo, info); err != nil {
		return nil, nil, err
	}
	size := native.Uint32(info[tableSizeAt:])
	buffer := make([]byte, entriesAt+size)
	native.PutUint32(buffer[entriesSizeAt:], size)
	if err := ask(getEntries, buffer); err != nil {
		return nil, nil, err
	}
	return info, buffer[entriesAt:], nil
}

// LegacyChains returns the names of the chains that programs added to a table of legacy iptables.
func LegacyChains(family nft.Family, table string) (names []string, err error) {
	// A chain starts with a rule that has the target ERROR, and holds its name.
	const nameAt, dataAt, nameSize = 2, 32, 30
	targetOffsetAt := map[nft.Family]int{nft.IPv4: 88, nft.IPv6: 140}[family]
	_, rest, err := ReadLegacy(family, table)
	for len(rest) >= targetOffsetAt+4 {
		targetAt, size := int(native.Uint16(rest[targetOffsetAt:])), int(native.Uint16(rest[targetOffsetAt+2:]))
		if size <= targetAt || size > len(rest) {
			break
		}
		target := rest[targetAt:size]
		if len(target) >= dataAt+nameSize && unix.ByteSliceToString(target[nameAt:dataAt]) == "ERROR" {
			names = append(names, unix.ByteSliceToString(target[dataAt:][:nameSize]))
		}
		rest = rest[size:]
	}
	return names, err
}
