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
// Key and value must then be concatenations.
func appendTypeof(data []byte, s *Set) []byte {
	if !slices.Contains(s.Key, nftables.TypeInteger) {
		return data
	}
	data = userdata.Append(data, userdata.NFTNL_UDATA_SET_KEY_TYPEOF, concatExample(s.Key))
	return userdata.Append(data, userdata.NFTNL_UDATA_SET_DATA_TYPEOF, concatExample(s.Value))
}

func concatExample(types []nftables.SetDatatype) []byte {
	expression := func(kind uint32, arguments []byte) []byte {
		return userdata.Append(userdata.Append(nil, 0, word(kind)), 1, arguments)
	}
	var fields []byte
	for i, t := range types {
		var arguments []byte
		for j, argument := range examples[t][1:] {
			arguments = userdata.Append(arguments, userdata.Type(j), word(argument))
		}
		fields = userdata.Append(fields, userdata.Type(i), expression(examples[t][0], arguments))
	}
	return expression(kindConcat, fields)
}
