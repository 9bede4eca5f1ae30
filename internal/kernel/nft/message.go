package nft

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// This file encodes the objects of a transaction. google/nftables cannot declare a
// set with "typeof", without which nft cannot load a listing of a map with a number in its key.

// Attributes that package unix lacks.
const (
	attrSetExpression = 17 // NFTA_SET_EXPR
	attrFieldLength   = 1  // NFTA_SET_FIELD_LEN
)

type attributes = nlsock.Attributes

func big(v uint32) []byte { return binary.BigEndian.AppendUint32(nil, v) }

func value(bytes string) attributes { return attributes{}.Add(unix.NFTA_DATA_VALUE, []byte(bytes)...) }

func encodeHook(a attributes, hook *Hook) attributes {
	if hook == nil {
		return a
	}
	place := attributes{}.Add(unix.NFTA_HOOK_HOOKNUM, big(uint32(hook.Point))...).
		Add(unix.NFTA_HOOK_PRIORITY, big(uint32(hook.Priority))...)
	return a.AddNested(unix.NFTA_CHAIN_HOOK, place).AddText(unix.NFTA_CHAIN_TYPE, string(hook.Type))
}

// encodedExpression is an expression that google/nftables cannot encode, as the kernel takes it.
type encodedExpression struct {
	expr.Any
	bytes attributes
}

func encodeExpression(e expr.Any) ([]byte, error) {
	if encoded, ok := e.(encodedExpression); ok {
		return encoded.bytes, nil
	}
	return expr.Marshal(unix.NFPROTO_INET, e)
}

func encodeRule(a attributes, rule Rule, print fingerprint) (attributes, error) {
	code, text := rule.split()
	var list attributes
	for _, e := range code {
		encoded, err := encodeExpression(e)
		if err != nil {
			return nil, err
		}
		list = list.AddNested(unix.NFTA_LIST_ELEM, encoded)
	}
	return a.AddNested(unix.NFTA_RULE_EXPRESSIONS, list).Add(unix.NFTA_RULE_USERDATA, ruleUserData(text, print)...), nil
}

func encodeSet(a attributes, s *Set) (attributes, error) {
	a, err := encodeType(a, s.Key, unix.NFTA_SET_KEY_TYPE, unix.NFTA_SET_KEY_LEN)
	if err != nil {
		return nil, err
	}
	var flags uint32
	if s.Dynamic {
		flags |= unix.NFT_SET_TIMEOUT | unix.NFT_SET_EVAL
	}
	if s.Interval {
		flags |= unix.NFT_SET_INTERVAL
	}
	if s.Interval && len(s.Key) > 1 {
		flags |= nftables.NFT_SET_CONCAT
		var fields attributes
		for _, t := range s.Key {
			fields = fields.AddNested(unix.NFTA_LIST_ELEM, attributes{}.Add(attrFieldLength, big(t.Bytes)...))
		}
		a = a.AddNested(unix.NFTA_SET_DESC, attributes{}.AddNested(nftables.NFTA_SET_DESC_CONCAT, fields))
	}
	if s.Capacity != 0 {
		a = a.AddNested(unix.NFTA_SET_DESC, attributes{}.Add(unix.NFTA_SET_DESC_SIZE, big(s.Capacity)...))
	}
	if s.Counter {
		a = a.AddNested(attrSetExpression, attributes{}.AddText(unix.NFTA_EXPR_NAME, "counter"))
	}
	if len(s.Value) > 0 {
		flags |= unix.NFT_SET_MAP
	}
	a = a.Add(unix.NFTA_SET_FLAGS, big(flags)...).Add(unix.NFTA_SET_USERDATA, setUserData(s)...)
	switch {
	case len(s.Value) == 0:
		return a, nil
	case s.isVerdictMap():
		return a.Add(unix.NFTA_SET_DATA_TYPE, big(unix.NFT_DATA_VERDICT)...), nil
	default:
		return encodeType(a, s.Value, unix.NFTA_SET_DATA_TYPE, unix.NFTA_SET_DATA_LEN)
	}
}

func encodeType(a attributes, fields []nftables.SetDatatype, kind, length uint16) (_ attributes, err error) {
	t := fields[0]
	if len(fields) > 1 {
		t, err = nftables.ConcatSetType(fields...)
	}
	return a.Add(kind, big(t.GetNFTMagic())...).Add(length, big(t.Bytes)...), err
}

// setUserData is what only nft reads, in order to list the set.
func setUserData(s *Set) (data []byte) {
	const hostOrder, networkOrder = 1, 2
	if s.Interval {
		data = userdata.AppendUint32(data, userdata.NFTNL_UDATA_SET_KEYBYTEORDER, networkOrder)
	} else if len(s.Key) == 1 && s.Key[0] == nftables.TypeIFName {
		data = userdata.AppendUint32(data, userdata.NFTNL_UDATA_SET_KEYBYTEORDER, hostOrder)
	}
	data = appendTypeof(data, s)
	return userdata.AppendString(data, userdata.NFTNL_UDATA_SET_COMMENT, string(s.fingerprint()))
}

// appendElement adds an element to a list. A deletion needs no value.
func appendElement(list attributes, s *Set, e Element, withValue bool) attributes {
	a := make(attributes, 0, 128).AddNested(unix.NFTA_SET_ELEM_KEY, value(e.Key))
	if e.KeyEnd != "" && !s.paired() {
		a = a.AddNested(nftables.NFTA_SET_ELEM_KEY_END, value(e.KeyEnd))
	}
	if withValue && s.isVerdictMap() {
		verdict := attributes{}.Add(unix.NFTA_VERDICT_CODE, big(uint32(e.Verdict.Kind))...)
		if e.Verdict.Chain != "" {
			verdict = verdict.AddText(unix.NFTA_VERDICT_CHAIN, e.Verdict.Chain)
		}
		a = a.AddNested(unix.NFTA_SET_ELEM_DATA, attributes{}.AddNested(unix.NFTA_DATA_VERDICT, verdict))
	} else if withValue && e.Value != "" {
		a = a.AddNested(unix.NFTA_SET_ELEM_DATA, value(e.Value))
	}
	list = list.AddNested(unix.NFTA_LIST_ELEM, a)
	if !s.paired() {
		return list
	}
	// The range ends before a marker, or never if it holds the highest key.
	if after, wrapped := step(e.KeyEnd, 1); !wrapped {
		marker := attributes{}.Add(unix.NFTA_SET_ELEM_FLAGS, big(unix.NFT_SET_ELEM_INTERVAL_END)...)
		list = list.AddNested(unix.NFTA_LIST_ELEM, marker.AddNested(unix.NFTA_SET_ELEM_KEY, value(after)))
	}
	return list
}

// step adds 1 or -1 to a big-endian key.
func step(key string, by int) (result string, wrapped bool) {
	b := []byte(key)
	for i := len(b) - 1; i >= 0; i-- {
		sum := int(b[i]) + by
		b[i] = byte(sum)
		if sum >= 0 && sum <= 0xff {
			return string(b), false
		}
	}
	return string(b), true
}
