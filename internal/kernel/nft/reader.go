package nft

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

const (
	attrTable  = 1 // the table's name, in every kind of message
	genmsgSize = 4
	catchAll   = 2 // NFT_SET_ELEM_CATCHALL
)

// Reader reads any program's tables, in the network namespace where it was
// opened. What does not exist reads as empty, with no error. It is for one
// goroutine.
//
// The readers of google/nftables fail on expressions that they do not know,
// overlook an interrupted dump, and need a dump for each chain.
type Reader struct{ socket *nlsock.Socket }

// OpenReader opens a reader in the calling thread's network namespace.
func OpenReader() (*Reader, error) {
	socket, err := nlsock.Open(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("opening nftables: %w", err)
	}
	return &Reader{socket}, nil
}

// Close closes the reader. That waits until the kernel has finished with any recent transaction.
func (r *Reader) Close() { r.socket.Close() }

// request starts a question about a table, or about all tables of a family if it has no name.
func (t TableID) request() nlsock.Attributes {
	header := nlsock.Attributes{t.Family, unix.NFNETLINK_V0, 0, 0}
	if t.Name == "" {
		return header
	}
	return header.AddText(attrTable, t.Name)
}

// list dumps the objects of one kind. The kernel ignores the table's name in some dumps.
func list[T any](r *Reader, kind uint16, t TableID, request nlsock.Attributes, parse parser[T]) ([]T, error) {
	objects, err := nlsock.List(r.socket, unix.NFNL_SUBSYS_NFTABLES<<8|kind, request, func(m []byte) (T, bool) {
		table, a := splitMessage(m)
		if t.Name != "" && table != t {
			var none T
			return none, false
		}
		return parse(table, a), true
	})
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return objects, err
}

func get[T any](r *Reader, kind uint16, request nlsock.Attributes, parse parser[T]) (object *T, err error) {
	question := nlsock.Message{Kind: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Body: request}
	err = r.socket.Ask(question, func(m []byte) { object = new(parse(splitMessage(m))) })
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return object, err
}

// Tables lists the tables of all families.
func (r *Reader) Tables() ([]TableInfo, error) {
	return list(r, unix.NFT_MSG_GETTABLE, TableID{}, TableID{}.request(), parseTable)
}

// Table returns one table, or nil.
func (r *Reader) Table(t TableID) (*TableInfo, error) {
	return get(r, unix.NFT_MSG_GETTABLE, t.request(), parseTable)
}

// Chains lists a table's chains, or with the zero TableID all chains. Either
// way it costs as much as the family has chains.
func (r *Reader) Chains(t TableID) ([]ChainInfo, error) {
	return list(r, unix.NFT_MSG_GETCHAIN, t, t.request(), parseChain)
}

// Chain returns one chain, or nil.
func (r *Reader) Chain(t TableID, name string) (*ChainInfo, error) {
	return get(r, unix.NFT_MSG_GETCHAIN, t.request().AddText(unix.NFTA_CHAIN_NAME, name), parseChain)
}

// Rules lists a chain's rules in order, or with no chain those of the whole table.
func (r *Reader) Rules(t TableID, chain string) ([]RuleInfo, error) {
	request := t.request()
	if chain != "" {
		request = request.AddText(unix.NFTA_RULE_CHAIN, chain)
	}
	return list(r, unix.NFT_MSG_GETRULE, t, request, parseRule)
}

// Sets lists a table's sets and maps.
func (r *Reader) Sets(t TableID) ([]SetInfo, error) {
	return list(r, unix.NFT_MSG_GETSET, t, t.request(), parseSet)
}

// Set returns one set, or nil.
func (r *Reader) Set(t TableID, name string) (*SetInfo, error) {
	return get(r, unix.NFT_MSG_GETSET, t.request().AddText(unix.NFTA_SET_NAME, name), parseSet)
}

// Elements lists a set's elements as the kernel stores them.
func (r *Reader) Elements(t TableID, set string) ([]ElementInfo, error) {
	request := t.request().AddText(unix.NFTA_SET_ELEM_LIST_SET, set)
	messages, err := list(r, unix.NFT_MSG_GETSETELEM, t, request, parseElements)
	return slices.Concat(messages...), err
}

// Lookup has the kernel find the element that a key matches, and returns nil if none does.
func (r *Reader) Lookup(t TableID, set string, key []byte) (*ElementInfo, error) {
	var none nlsock.Attributes
	found, err := r.element(t, set, none.AddNested(unix.NFTA_SET_ELEM_KEY, none.Add(unix.NFTA_DATA_VALUE, key...)))
	if found != nil || err != nil {
		return found, err
	}
	// Asking for the catch-all element is an error before Linux 5.13.
	found, _ = r.element(t, set, none.Add(unix.NFTA_SET_ELEM_FLAGS, 0, 0, 0, catchAll))
	return found, nil
}

func (r *Reader) element(t TableID, set string, element nlsock.Attributes) (*ElementInfo, error) {
	request := t.request().AddText(unix.NFTA_SET_ELEM_LIST_SET, set).
		AddNested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, nlsock.Attributes{}.AddNested(unix.NFTA_LIST_ELEM, element))
	found, err := get(r, unix.NFT_MSG_GETSETELEM, request, parseElements)
	if found == nil || len(*found) == 0 {
		return nil, err
	}
	return &(*found)[0], err
}

// HasRules reports whether a chain of an inet table has a rule, or with no chain the whole table.
func HasRules(table, chain string) (bool, error) {
	r, err := OpenReader()
	if err != nil {
		return false, err
	}
	defer r.Close()
	rules, err := r.Rules(Inet(table), chain)
	return len(rules) > 0, err
}
