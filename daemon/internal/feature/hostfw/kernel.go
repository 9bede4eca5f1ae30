package hostfw

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

const (
	genmsgSize   = 4
	attrTable    = 1 // the table's name, in every kind of message
	dumpAttempts = 10
	catchAll     = 2 // NFT_SET_ELEM_CATCHALL
)

// kernel reads other programs' nftables, a chain or an element at a time,
// since all of it may be megabytes.
type kernel struct{ conn *netlink.Conn }

type tableID struct {
	family uint8
	name   string
}

type object struct {
	family uint8
	nlsock.Attributes
}

func dial() (*kernel, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, fmt.Errorf("opening nftables: %w", err)
	}
	return &kernel{conn}, nil
}

func (k *kernel) close() { _ = k.conn.Close() }

// query returns nothing, and no error, for what does not exist.
func (k *kernel) query(
	kind int, flags netlink.HeaderFlags, family uint8, body nlsock.Attributes,
) (objects []object, err error) {
	request := netlink.Message{
		Header: netlink.Header{
			Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | kind), Flags: netlink.Request | flags,
		},
		Data: append([]byte{family, unix.NFNETLINK_V0, 0, 0}, body...),
	}
	for range dumpAttempts {
		_ = k.conn.SetDeadline(time.Now().Add(30 * time.Second))
		replies, err := k.conn.Execute(request)
		if errors.Is(err, unix.ENOENT) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(replies, func(m netlink.Message) bool {
			return m.Header.Flags&netlink.DumpInterrupted != 0
		}) {
			continue
		}
		for _, m := range replies {
			if len(m.Data) > genmsgSize {
				objects = append(objects, object{m.Data[0], m.Data[genmsgSize:]})
			}
		}
		return objects, nil
	}
	return nil, errors.New("the ruleset kept changing while it was read")
}

func (k *kernel) get(kind int, t tableID, more nlsock.Attributes) (nlsock.Attributes, error) {
	objects, err := k.query(kind, 0, t.family, append(text(attrTable, t.name), more...))
	if len(objects) == 0 {
		return nil, err
	}
	return objects[0].Attributes, nil
}

func text(kind uint16, s string) nlsock.Attributes {
	return nlsock.Attributes{}.Add(kind, []byte(s+"\x00")...)
}

func nested(kind uint16, inner nlsock.Attributes) nlsock.Attributes {
	return nlsock.Attributes{}.Add(kind|unix.NLA_F_NESTED, inner...)
}

func parseChain(family uint8, a nlsock.Attributes) *baseChain {
	at := a.Get(unix.NFTA_CHAIN_HOOK)
	if at == nil || a.Get(unix.NFTA_CHAIN_TYPE).Text() != "filter" {
		return nil
	}
	return &baseChain{
		table: tableID{family, a.Get(attrTable).Text()}, name: a.Get(unix.NFTA_CHAIN_NAME).Text(),
		hook:        hook(at.Get(unix.NFTA_HOOK_HOOKNUM).BigUint32()),
		priority:    int32(at.Get(unix.NFTA_HOOK_PRIORITY).BigUint32()),
		policyDrops: a.Get(unix.NFTA_CHAIN_POLICY).BigUint32() == verdictDrop,
	}
}

// baseChains lists the filter chains that see IP packets. It is the one costly read.
func (k *kernel) baseChains() (chains []*baseChain, err error) {
	objects, err := k.query(unix.NFT_MSG_GETCHAIN, netlink.Dump, unix.NFPROTO_UNSPEC, nil)
	for _, o := range objects {
		ip := o.family == unix.NFPROTO_INET || o.family == unix.NFPROTO_IPV4 || o.family == unix.NFPROTO_IPV6
		if c := parseChain(o.family, o.Attributes); ip && c != nil && c.hook <= forward && !harmless(c.table.name) {
			chains = append(chains, c)
		}
	}
	return chains, err
}

// baseChain returns nil if there is no such filter chain.
func (k *kernel) baseChain(t tableID, name string) (*baseChain, error) {
	a, err := k.get(unix.NFT_MSG_GETCHAIN, t, text(unix.NFTA_CHAIN_NAME, name))
	return parseChain(t.family, a), err
}

func (k *kernel) dormant(t tableID) (bool, error) {
	a, err := k.get(unix.NFT_MSG_GETTABLE, t, nil)
	return a.Get(unix.NFTA_TABLE_FLAGS).BigUint32()&unix.NFT_TABLE_F_DORMANT != 0, err
}

func (k *kernel) rules(t tableID, chain string) (rules []nlsock.Attributes, err error) {
	objects, err := k.query(unix.NFT_MSG_GETRULE, netlink.Dump, t.family,
		append(text(attrTable, t.name), text(unix.NFTA_RULE_CHAIN, chain)...))
	for _, o := range objects {
		rules = append(rules, o.Attributes)
	}
	return rules, err
}

func (k *kernel) keySize(t tableID, set string) (int, error) {
	a, err := k.get(unix.NFT_MSG_GETSET, t, text(unix.NFTA_SET_NAME, set))
	return int(a.Get(unix.NFTA_SET_KEY_LEN).BigUint32()), err
}

// element has the kernel look a key up, and returns nil if the set lacks it.
func (k *kernel) element(t tableID, set string, key []byte) (nlsock.Attributes, error) {
	ask := func(element nlsock.Attributes) (nlsock.Attributes, error) {
		list := nested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, nested(unix.NFTA_LIST_ELEM, element))
		a, err := k.get(unix.NFT_MSG_GETSETELEM, t, append(text(unix.NFTA_SET_ELEM_LIST_SET, set), list...))
		return a.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).Get(unix.NFTA_LIST_ELEM), err
	}
	found, err := ask(nested(unix.NFTA_SET_ELEM_KEY, nlsock.Attributes{}.Add(unix.NFTA_DATA_VALUE, key...)))
	if found == nil && err == nil {
		// an error before Linux 5.13
		found, _ = ask(nlsock.Attributes{}.Add(unix.NFTA_SET_ELEM_FLAGS, 0, 0, 0, catchAll))
	}
	return found, err
}

// expressions yields the name and attributes of each of a rule's expressions.
func expressions(rule nlsock.Attributes) iter.Seq2[string, nlsock.Attributes] {
	return func(yield func(string, nlsock.Attributes) bool) {
		for _, e := range rule.Get(unix.NFTA_RULE_EXPRESSIONS).All() {
			if !yield(e.Get(unix.NFTA_EXPR_NAME).Text(), e.Get(unix.NFTA_EXPR_DATA)) {
				return
			}
		}
	}
}

func bigUint64(b []byte) uint64 {
	if len(b) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(b)
}

func cString(b []byte) string {
	before, _, _ := bytes.Cut(b, []byte{0})
	return string(before)
}
