package nft

import (
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// The library's own readers fail on expressions that it does not know, lose
// the key type of verdict maps and need a dump for each chain.

const (
	attrTable      = 1 // the table's name, in every kind of message
	policyAccept   = 1
	dumpAttempts   = 10
	genmsgSize     = 4
	attrHeaderSize = 4
)

// attrs is a run of netlink attributes.
type attrs []byte

func (a attrs) all() iter.Seq2[uint16, attrs] {
	return func(yield func(uint16, attrs) bool) {
		for len(a) >= attrHeaderSize {
			size := int(binary.NativeEndian.Uint16(a))
			kind := binary.NativeEndian.Uint16(a[2:]) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
			if size < attrHeaderSize || size > len(a) || !yield(kind, a[attrHeaderSize:size]) {
				return
			}
			a = a[min((size+3)&^3, len(a)):]
		}
	}
}

func (a attrs) get(kind uint16) attrs {
	for k, value := range a.all() {
		if k == kind {
			return value
		}
	}
	return nil
}

func (a attrs) text() string { return strings.TrimRight(string(a), "\x00") }

func (a attrs) number() uint32 {
	if len(a) < 4 {
		return 0
	}
	return binary.BigEndian.Uint32(a)
}

func (a attrs) comment(kind userdata.Type) fingerprint {
	text, _ := userdata.GetString(a, kind)
	return fingerprint(text)
}

// query returns a table's objects of one kind. The names fill attributes 1 and 2.
func (c *connection) query(kind int, flags netlink.HeaderFlags, names ...string) ([]attrs, error) {
	encoder := netlink.NewAttributeEncoder()
	for i, name := range names {
		encoder.String(uint16(attrTable+i), name)
	}
	body, err := encoder.Encode()
	if err != nil {
		return nil, err
	}
	request := netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | kind), Flags: netlink.Request | flags},
		Data:   append([]byte{unix.NFPROTO_INET, unix.NFNETLINK_V0, 0, 0}, body...),
	}
	for range dumpAttempts {
		c.extendDeadline()
		replies, err := c.raw.Execute(request)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(replies, func(m netlink.Message) bool { return m.Header.Flags&netlink.DumpInterrupted != 0 }) {
			continue
		}
		var objects []attrs
		for _, m := range replies {
			if len(m.Data) > genmsgSize && attrs(m.Data[genmsgSize:]).get(attrTable).text() == names[0] {
				objects = append(objects, m.Data[genmsgSize:])
			}
		}
		return objects, nil
	}
	return nil, errors.New("the ruleset kept changing while it was read")
}

func (c *connection) tableFlags(table string) (exists bool, flags uint32, err error) {
	tables, err := c.query(unix.NFT_MSG_GETTABLE, 0, table)
	if errors.Is(err, unix.ENOENT) {
		return false, 0, nil
	}
	if err != nil || len(tables) == 0 {
		return false, 0, err
	}
	return true, tables[0].get(unix.NFTA_TABLE_FLAGS).number(), nil
}

// read returns the kernel's table, with the elements of the sets that want has too.
func (c *connection) read(table string, want *state) (*state, error) {
	exists, flags, err := c.tableFlags(table)
	if !exists {
		return &state{}, err
	}
	s := newState()
	s.foreign = flags&unix.NFT_TABLE_F_DORMANT != 0
	if err = c.readChains(table, s); err == nil {
		err = c.readSets(table, s, want)
	}
	if errors.Is(err, unix.ENOENT) { // deleted meanwhile
		return &state{foreign: true}, nil
	}
	return s, err
}

func (c *connection) readChains(table string, s *state) error {
	chains, err := c.query(unix.NFT_MSG_GETCHAIN, netlink.Dump, table)
	if err != nil {
		return err
	}
	for _, a := range chains {
		chain := &chainState{}
		if hook := a.get(unix.NFTA_CHAIN_HOOK); hook != nil {
			chain.hook = Hook{
				Type:     nftables.ChainType(a.get(unix.NFTA_CHAIN_TYPE).text()),
				Point:    Point(hook.get(unix.NFTA_HOOK_HOOKNUM).number()),
				Priority: int32(hook.get(unix.NFTA_HOOK_PRIORITY).number()),
			}
			s.foreign = s.foreign || a.get(unix.NFTA_CHAIN_POLICY).number() != policyAccept
		}
		s.chains[a.get(unix.NFTA_CHAIN_NAME).text()] = chain
	}
	rules, err := c.query(unix.NFT_MSG_GETRULE, netlink.Dump, table)
	for _, a := range rules {
		if chain := s.chains[a.get(unix.NFTA_RULE_CHAIN).text()]; chain != nil {
			chain.rules = append(chain.rules, a.get(unix.NFTA_RULE_USERDATA).comment(userdata.TypeComment))
		}
	}
	return err
}

func (c *connection) readSets(table string, s, want *state) error {
	sets, err := c.query(unix.NFT_MSG_GETSET, netlink.Dump, table)
	if err != nil {
		return err
	}
	for _, a := range sets {
		if a.get(unix.NFTA_SET_FLAGS).number()&unix.NFT_SET_ANONYMOUS != 0 {
			continue // goes with the rule that holds it
		}
		name := a.get(unix.NFTA_SET_NAME).text()
		set := &setState{print: a.get(unix.NFTA_SET_USERDATA).comment(userdata.NFTNL_UDATA_SET_COMMENT)}
		s.sets[name] = set
		if wanted := want.sets[name]; wanted != nil && wanted.print == set.print {
			lists, err := c.query(unix.NFT_MSG_GETSETELEM, netlink.Dump, table, name)
			if err != nil {
				return err
			}
			set.elements = decode(&wanted.def, lists)
		}
	}
	return nil
}

func decode(s *Set, lists []attrs) map[Element]bool {
	var starts []Element
	var ends []string
	for _, list := range lists {
		for _, a := range list.get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).all() {
			data := a.get(unix.NFTA_SET_ELEM_DATA)
			verdict := data.get(unix.NFTA_DATA_VERDICT)
			e := Element{
				Key:    string(a.get(unix.NFTA_SET_ELEM_KEY).get(unix.NFTA_DATA_VALUE)),
				KeyEnd: string(a.get(nftables.NFTA_SET_ELEM_KEY_END).get(unix.NFTA_DATA_VALUE)),
				Value:  string(data.get(unix.NFTA_DATA_VALUE)),
				Verdict: expr.Verdict{
					Kind:  expr.VerdictKind(int32(verdict.get(unix.NFTA_VERDICT_CODE).number())),
					Chain: verdict.get(unix.NFTA_VERDICT_CHAIN).text(),
				},
			}
			if a.get(unix.NFTA_SET_ELEM_FLAGS).number()&unix.NFT_SET_ELEM_INTERVAL_END != 0 {
				ends = append(ends, e.Key)
			} else {
				starts = append(starts, e)
			}
		}
	}
	slices.Sort(ends)
	elements := make(map[Element]bool, len(starts))
	for _, e := range starts {
		if s.paired() {
			e.KeyEnd = strings.Repeat("\xff", len(e.Key))
			if i, _ := slices.BinarySearchFunc(ends, e.Key+"\x00", cmp.Compare); i < len(ends) {
				e.KeyEnd, _ = step(ends[i], -1)
			}
		}
		elements[e] = true
	}
	return elements
}
