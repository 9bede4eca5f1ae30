package nft

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"
)

// The numbers by which nft stores an expression's kind, and a header, in a set's user data.
const (
	kindPayload, kindMeta, kindConcat, kindNumgen = 7, 9, 13, 23
	headerTransport, headerIPv4, headerIPv6       = 11, 12, 13
)

// examples has, for each type, an expression of that type: its kind, and then its arguments.
var examples = map[nftables.SetDatatype][]uint32{
	nftables.TypeIPAddr:      {kindPayload, headerIPv4, 12},     // ip daddr
	nftables.TypeIP6Addr:     {kindPayload, headerIPv6, 9},      // ip6 daddr
	nftables.TypeInetService: {kindPayload, headerTransport, 2}, // th dport
	nftables.TypeInetProto:   {kindMeta, unix.NFT_META_L4PROTO},
	nftables.TypeInteger:     {kindNumgen, unix.NFT_NG_RANDOM, 1, 0},
}

// appendTypeof declares a map by example if its key holds a plain number, a type that nft has no name for.
func appendTypeof(data []byte, s *Set) []byte {
	if !slices.Contains(s.Key, nftables.TypeInteger) {
		return data
	}
	data = userdata.Append(data, userdata.NFTNL_UDATA_SET_KEY_TYPEOF, example(s.Key))
	return userdata.Append(data, userdata.NFTNL_UDATA_SET_DATA_TYPEOF, example(s.Value))
}

// example encodes an expression of one type, or a concatenation of several.
func example(types []nftables.SetDatatype) []byte {
	expression := func(kind uint32, arguments []byte) []byte {
		return userdata.Append(userdata.Append(nil, 0, word(kind)), 1, arguments)
	}
	var parts []byte
	if len(types) == 1 {
		for i, argument := range examples[types[0]][1:] {
			parts = userdata.Append(parts, userdata.Type(i), word(argument))
		}
		return expression(examples[types[0]][0], parts)
	}
	for i := range types {
		parts = userdata.Append(parts, userdata.Type(i), example(types[i:i+1]))
	}
	return expression(kindConcat, parts)
}
