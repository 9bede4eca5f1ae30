package nft

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// The library's own readers fail on expressions that it does not know, lose
// the key type of verdict maps and need a dump for each chain.

const (
	attrTable    = 1 // the table's name, in every kind of message
	policyAccept = 1
	dumpAttempts = 10
	genmsgSize   = 4
)

func comment(a nlsock.Attributes, kind userdata.Type) fingerprint {
	text, _ := userdata.GetString(a, kind)
	return fingerprint(text)
}

// query returns a table's objects of one kind. The names fill attributes 1 and 2.
func (c *connection) query(kind int, flags netlink.HeaderFlags, names ...string) ([]nlsock.Attributes, error) {
	encoder := netlink.NewAttributeEncoder()
	for i, name := range names {
		encoder.String(uint16(attrTable+i), name)
	}
	body, err := encoder.Encode()
	if err != nil {
		return nil, err
	}
	request := netlink.Message{
		Header: netlink.Header{
			Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | kind), Flags: netlink.Request | flags,
		},
		Data: append([]byte{unix.NFPROTO_INET, unix.NFNETLINK_V0, 0, 0}, body...),
	}
	for range dumpAttempts {
		c.extendDeadline()
		replies, err := c.raw.Execute(request)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(replies, func(m netlink.Message) bool {
			return m.Header.Flags&netlink.DumpInterrupted != 0
		}) {
			continue
		}
		var objects []nlsock.Attributes
		for _, m := range replies {
			if len(m.Data) > genmsgSize && nlsock.Attributes(m.Data[genmsgSize:]).Get(attrTable).Text() == names[0] {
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
	return true, tables[0].Get(unix.NFTA_TABLE_FLAGS).BigUint32(), nil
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
		if hook := a.Get(unix.NFTA_CHAIN_HOOK); hook != nil {
			chain.hook = Hook{
				Type:     nftables.ChainType(a.Get(unix.NFTA_CHAIN_TYPE).Text()),
				Point:    Point(hook.Get(unix.NFTA_HOOK_HOOKNUM).BigUint32()),
				Priority: int32(hook.Get(unix.NFTA_HOOK_PRIORITY).BigUint32()),
			}
			s.foreign = s.foreign || a.Get(unix.NFTA_CHAIN_POLICY).BigUint32() != policyAccept
		}
		s.chains[a.Get(unix.NFTA_CHAIN_NAME).Text()] = chain
	}
	rules, err := c.query(unix.NFT_MSG_GETRULE, netlink.Dump, table)
	for _, a := range rules {
		if chain := s.chains[a.Get(unix.NFTA_RULE_CHAIN).Text()]; chain != nil {
			chain.rules = append(chain.rules, comment(a.Get(unix.NFTA_RULE_USERDATA), userdata.TypeComment))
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
		if a.Get(unix.NFTA_SET_FLAGS).BigUint32()&unix.NFT_SET_ANONYMOUS != 0 {
			continue // goes with the rule that holds it
		}
		name := a.Get(unix.NFTA_SET_NAME).Text()
		set := &setState{print: comment(a.Get(unix.NFTA_SET_USERDATA), userdata.NFTNL_UDATA_SET_COMMENT)}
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

func decode(s *Set, lists []nlsock.Attributes) map[Element]bool {
	var starts []Element
	var ends []string
	for _, list := range lists {
		for _, a := range list.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
			data := a.Get(unix.NFTA_SET_ELEM_DATA)
			verdict := data.Get(unix.NFTA_DATA_VERDICT)
			e := Element{
				Key:    string(a.Get(unix.NFTA_SET_ELEM_KEY).Get(unix.NFTA_DATA_VALUE)),
				KeyEnd: string(a.Get(nftables.NFTA_SET_ELEM_KEY_END).Get(unix.NFTA_DATA_VALUE)),
				Value:  string(data.Get(unix.NFTA_DATA_VALUE)),
				Verdict: expr.Verdict{
					Kind:  expr.VerdictKind(int32(verdict.Get(unix.NFTA_VERDICT_CODE).BigUint32())),
					Chain: verdict.Get(unix.NFTA_VERDICT_CHAIN).Text(),
				},
			}
			if a.Get(unix.NFTA_SET_ELEM_FLAGS).BigUint32()&unix.NFT_SET_ELEM_INTERVAL_END != 0 {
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
