package egress

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"
)

// MAC is an Ethernet address.
type MAC = [6]byte

// AddressMAC is the destination of the frames that ask a holder for an address. So the holder need not know the pod.
//
// It is a multicast MAC, and a kernel forwards no packet that came to one. The holder's rules lift that, so a node
// whose rules are gone forwards nothing.
func AddressMAC(a netip.Addr) MAC {
	if a.Is4() {
		b := a.As4()
		return MAC{0x03, 0x04, b[0], b[1], b[2], b[3]}
	}
	sum := sha256.Sum256(a.AsSlice())
	return MAC{0x07, sum[0], sum[1], sum[2], sum[3], sum[4]}
}

// MostNumbers is more than any address's number.
const MostNumbers = 1 << 24

// Numbers gives each address a number of its own, for its routing table. A number is a hash of the address, so it
// stays the same across restarts, and while other addresses come and go.
func Numbers(addrs []netip.Addr) map[netip.Addr]uint32 {
	numbers, taken := map[netip.Addr]uint32{}, map[uint32]bool{}
	for _, a := range slices.Compact(slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare)) {
		sum := sha256.Sum256(a.AsSlice())
		n := binary.BigEndian.Uint32(sum[:]) % MostNumbers
		for taken[n] {
			n = (n + 1) % MostNumbers
		}
		numbers[a], taken[n] = n, true
	}
	return numbers
}
