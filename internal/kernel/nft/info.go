package nft

import (
	"bytes"
	"iter"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// TableID names a table. Family is one of unix.NFPROTO_*.
type TableID struct {
	Family uint8
	Name   string
}

// Inet names a table of the family inet.
func Inet(name string) TableID { return TableID{unix.NFPROTO_INET, name} }

// TableInfo is a table as the kernel has it.
type TableInfo struct {
	TableID
	// Dormant tables see no packets.
	Dormant bool
	// Owned tables can be changed only through the socket that made them.
	Owned bool
}

// ChainInfo is a chain as the kernel has it.
type ChainInfo struct {
	Table TableID
	Name  string
	// Hook is nil unless it is a base chain.
	Hook        *Hook
	PolicyDrops bool
}

// RuleInfo is a rule as the kernel has it.
type RuleInfo struct {
	Chain   string
	Handle  uint64
	Comment string
	// Code is the rule's list of expressions.
	Code  Code
	print fingerprint
}

// Code is a list of expressions, in netlink attributes.
type Code []byte

// Expressions yields the name and attributes of each expression.
func (c Code) Expressions() iter.Seq2[string, nlsock.Attributes] {
	return func(yield func(string, nlsock.Attributes) bool) {
		for _, e := range nlsock.Attributes(c).All() {
			if !yield(e.Get(unix.NFTA_EXPR_NAME).Text(), e.Get(unix.NFTA_EXPR_DATA)) {
				return
			}
		}
	}
}

// SetInfo is a set or map as the kernel has it.
type SetInfo struct {
	Name string
	// Anonymous sets belong to one rule.
	Anonymous bool
	KeySize   int
	print     fingerprint
}

// ElementInfo is an element as the kernel has it.
type ElementInfo struct {
	Element
	// IntervalEnd marks the first key after a range.
	IntervalEnd bool
	// Packets is what the element's counter says, if it has one.
	Packets uint64
}

// A parser keeps no part of the attributes that it is given.
type parser[T any] func(TableID, nlsock.Attributes) T

func splitMessage(m []byte) (TableID, nlsock.Attributes) {
	if len(m) < genmsgSize {
		return TableID{}, nil
	}
	a := nlsock.Attributes(m[genmsgSize:])
	return TableID{m[0], a.Get(attrTable).Text()}, a
}

func parseTable(t TableID, a nlsock.Attributes) TableInfo {
	flags := a.Get(unix.NFTA_TABLE_FLAGS).BigUint32()
	return TableInfo{TableID: t, Dormant: flags&unix.NFT_TABLE_F_DORMANT != 0, Owned: flags&tableHasOwner != 0}
}

func parseChain(t TableID, a nlsock.Attributes) ChainInfo {
	chain := ChainInfo{Table: t, Name: a.Get(unix.NFTA_CHAIN_NAME).Text()}
	if hook := a.Get(unix.NFTA_CHAIN_HOOK); hook != nil {
		chain.Hook = &Hook{
			Type:     nftables.ChainType(a.Get(unix.NFTA_CHAIN_TYPE).Text()),
			Point:    Point(hook.Get(unix.NFTA_HOOK_HOOKNUM).BigUint32()),
			Priority: int32(hook.Get(unix.NFTA_HOOK_PRIORITY).BigUint32()),
		}
		chain.PolicyDrops = a.Get(unix.NFTA_CHAIN_POLICY).BigUint32() == uint32(nftables.ChainPolicyDrop)
	}
	return chain
}

func parseRule(_ TableID, a nlsock.Attributes) RuleInfo {
	notes := a.Get(unix.NFTA_RULE_USERDATA)
	return RuleInfo{
		Chain:   a.Get(unix.NFTA_RULE_CHAIN).Text(),
		Handle:  a.Get(unix.NFTA_RULE_HANDLE).BigUint64(),
		Comment: userText(notes, userdata.TypeComment),
		Code:    bytes.Clone(a.Get(unix.NFTA_RULE_EXPRESSIONS)),
		print:   fingerprint(userText(notes, typeFingerprint)),
	}
}

func parseSet(_ TableID, a nlsock.Attributes) SetInfo {
	return SetInfo{
		Name:      a.Get(unix.NFTA_SET_NAME).Text(),
		Anonymous: a.Get(unix.NFTA_SET_FLAGS).BigUint32()&unix.NFT_SET_ANONYMOUS != 0,
		KeySize:   int(a.Get(unix.NFTA_SET_KEY_LEN).BigUint32()),
		print:     fingerprint(userText(a.Get(unix.NFTA_SET_USERDATA), userdata.NFTNL_UDATA_SET_COMMENT)),
	}
}

func parseElements(_ TableID, list nlsock.Attributes) (elements []ElementInfo) {
	for _, a := range list.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
		data := a.Get(unix.NFTA_SET_ELEM_DATA)
		e := ElementInfo{
			Element: Element{
				Key:     string(a.Get(unix.NFTA_SET_ELEM_KEY).Get(unix.NFTA_DATA_VALUE)),
				KeyEnd:  string(a.Get(nftables.NFTA_SET_ELEM_KEY_END).Get(unix.NFTA_DATA_VALUE)),
				Value:   string(data.Get(unix.NFTA_DATA_VALUE)),
				Verdict: ParseVerdict(data),
			},
			IntervalEnd: a.Get(unix.NFTA_SET_ELEM_FLAGS).BigUint32()&unix.NFT_SET_ELEM_INTERVAL_END != 0,
		}
		if attached := a.Get(unix.NFTA_SET_ELEM_EXPR); attached.Get(unix.NFTA_EXPR_NAME).Text() == "counter" {
			e.Packets = attached.Get(unix.NFTA_EXPR_DATA).Get(unix.NFTA_COUNTER_PACKETS).BigUint64()
		}
		elements = append(elements, e)
	}
	return elements
}

// ParseVerdict reads the data of an element or of an "immediate" expression.
func ParseVerdict(data nlsock.Attributes) expr.Verdict {
	verdict := data.Get(unix.NFTA_DATA_VERDICT)
	return expr.Verdict{
		Kind:  expr.VerdictKind(int32(verdict.Get(unix.NFTA_VERDICT_CODE).BigUint32())),
		Chain: verdict.Get(unix.NFTA_VERDICT_CHAIN).Text(),
	}
}

// userText finds a text among user data: records of a type, a length and a
// value. Any program may store any bytes there, and userdata.Get panics on a
// record that is cut short.
func userText(records []byte, kind userdata.Type) string {
	for len(records) >= 2 {
		end := 2 + int(records[1])
		if end > len(records) {
			break
		}
		if userdata.Type(records[0]) == kind {
			return nlsock.Attributes(records[2:end]).Text()
		}
		records = records[end:]
	}
	return ""
}
