package ruleset

import (
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/xtables"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/kernel/nlsock"
)

// ParseCode reads a rule of nftables. It calls set for each set that the rule names.
func ParseCode(code nft.Code, set func(name string) Set) (rule Rule) {
	for name, a := range code.Expressions() {
		rule = append(rule, parseExpression(name, a, set)...)
	}
	return rule
}

// Comment finds a rule's comment in either of the places that iptables uses.
func Comment(rule nft.RuleInfo) string {
	for name, a := range rule.Code.Expressions() {
		if name == "match" && a.Get(unix.NFTA_MATCH_NAME).Text() == "comment" {
			return unix.ByteSliceToString(a.Get(unix.NFTA_MATCH_INFO))
		}
	}
	return rule.Comment
}

func parseExpression(name string, a nlsock.Attributes, set func(string) Set) []Step {
	number := func(kind uint16) uint32 { return a.Get(kind).BigUint32() }
	register := func(kind uint16) Register { return Register(number(kind)) }
	value := func(kind uint16) []byte { return a.Get(kind).Get(unix.NFTA_DATA_VALUE) }
	switch name {
	case "counter", "log":
		return nil
	case "meta", "ct", "payload", "fib":
		return []Step{parseLoad(name, a)}
	case "bitwise":
		return []Step{Bitwise{
			From: register(unix.NFTA_BITWISE_SREG), Into: register(unix.NFTA_BITWISE_DREG),
			And: value(unix.NFTA_BITWISE_MASK), Xor: value(unix.NFTA_BITWISE_XOR),
		}}
	case "cmp":
		return []Step{Compare{
			From: register(unix.NFTA_CMP_SREG), Op: number(unix.NFTA_CMP_OP), Value: value(unix.NFTA_CMP_DATA),
		}}
	case "range":
		return []Step{Range{
			From: register(unix.NFTA_RANGE_SREG), Inverted: number(unix.NFTA_RANGE_OP) == unix.NFT_RANGE_NEQ,
			First: value(unix.NFTA_RANGE_FROM_DATA), Last: value(unix.NFTA_RANGE_TO_DATA),
		}}
	case "lookup":
		return []Step{Lookup{
			Set:  set(a.Get(unix.NFTA_LOOKUP_SET).Text()),
			From: register(unix.NFTA_LOOKUP_SREG), Into: register(unix.NFTA_LOOKUP_DREG),
			IsMap:    a.Get(unix.NFTA_LOOKUP_DREG) != nil,
			Inverted: number(unix.NFTA_LOOKUP_FLAGS)&unix.NFT_LOOKUP_F_INV != 0,
		}}
	case "immediate":
		if into := register(unix.NFTA_IMMEDIATE_DREG); into != unix.NFT_REG_VERDICT {
			return []Step{Store{Into: into, Value: value(unix.NFTA_IMMEDIATE_DATA)}}
		}
		verdict := nft.ParseVerdict(a.Get(unix.NFTA_IMMEDIATE_DATA))
		return []Step{Verdict{Code: int32(verdict.Kind), Chain: verdict.Chain}}
	case "reject":
		return []Step{Verdict{Code: Drop}}
	case "queue", "synproxy", "notrack": // another program decides, or the packet is no longer the same
		return []Step{Verdict{Code: Accept}}
	case "match":
		info := xtables.Blob(a.Get(unix.NFTA_MATCH_INFO))
		return parseMatch(a.Get(unix.NFTA_MATCH_NAME).Text(), number(unix.NFTA_MATCH_REV), info)
	case "target":
		return parseTarget(a.Get(unix.NFTA_TARGET_NAME).Text())
	}
	return []Step{Unknown{}}
}

// parseLoad reads an expression that loads something of the packet, or sets it.
func parseLoad(name string, a nlsock.Attributes) Step {
	const attrDestination = 1 // in all four expressions
	if a.Get(attrDestination) == nil {
		return Marks{}
	}
	number := func(kind uint16) uint32 { return a.Get(kind).BigUint32() }
	load := Load{Into: Register(number(attrDestination))}
	switch {
	case name == "meta":
		load.Source, load.Key = Meta, number(unix.NFTA_META_KEY)
	case name == "ct":
		load.Source, load.Key = Conntrack, number(unix.NFTA_CT_KEY)
	case name == "payload":
		load.Source, load.Key = Payload, number(unix.NFTA_PAYLOAD_BASE)
		load.Offset, load.Size = number(unix.NFTA_PAYLOAD_OFFSET), number(unix.NFTA_PAYLOAD_LEN)
	case number(unix.NFTA_FIB_RESULT) != unix.NFT_FIB_RESULT_ADDRTYPE:
	case number(unix.NFTA_FIB_FLAGS) == unix.NFTA_FIB_F_SADDR:
		load.Source = SourceAddrType
	case number(unix.NFTA_FIB_FLAGS) == unix.NFTA_FIB_F_DADDR:
		load.Source = DestAddrType
	}
	return load
}
