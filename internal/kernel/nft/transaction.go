package nft

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// The elements of a message share one attribute, whose length has 16 bits.
const chunkSize = 200

// transaction is changes to one table, of which the kernel makes all or none.
type transaction struct {
	conn     *connection
	table    TableID
	messages []nlsock.Message
	err      error
}

func (w *Writer) begin() *transaction { return &transaction{conn: w.conn, table: w.table} }

func (tx *transaction) add(kind, flags uint16, body attributes) {
	tx.messages = append(tx.messages,
		nlsock.Message{Kind: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: flags, Body: body})
}

func (tx *transaction) commit() (changed bool, err error) {
	if tx.err != nil || len(tx.messages) == 0 {
		return false, tx.err
	}
	return true, tx.conn.socket.Batch(unix.NFNL_SUBSYS_NFTABLES, tx.messages)
}

// write sends what turns old into next.
func (w *Writer) write(old, next *state, want Table) (changed bool, err error) {
	if err := w.open(); err != nil {
		return false, err
	}
	return w.difference(old, next, want).commit()
}

// Check returns the error that the kernel has for a table, as "nft --check" does. The kernel keeps nothing.
func Check(want Table) error {
	next, err := stateOf(want)
	if err != nil {
		return err
	}
	w := NewWriter("podway-check")
	defer w.Close()
	if err := w.open(); err != nil {
		return err
	}
	tx := w.difference(&state{}, next, want)
	if tx.err != nil {
		return tx.err
	}
	return w.conn.socket.CheckBatch(unix.NFNL_SUBSYS_NFTABLES, tx.messages)
}

// difference returns the changes that turn old into next, in the order that references need.
func (w *Writer) difference(old, next *state, want Table) *transaction {
	tx := w.begin()
	if !old.canBecome(next) {
		if !w.owned { // which createOwned replaces
			tx.dropTable()
		}
		old = &state{}
	}
	if !old.exists && w.owned {
		tx.err = w.createOwned()
	} else if !old.exists {
		tx.addTable(0)
	}
	for _, chain := range want.Chains {
		if old.chains[chain.Name] == nil {
			tx.add(unix.NFT_MSG_NEWCHAIN, unix.NLM_F_CREATE, encodeHook(tx.chain(chain.Name), chain.Hook))
		}
	}
	for _, set := range want.Sets {
		tx.syncSet(old.sets[set.Name], next.sets[set.Name])
	}
	for _, chain := range want.Chains {
		tx.syncRules(old.chains[chain.Name], next.chains[chain.Name], chain)
	}
	var stale []string
	for name := range old.chains {
		if next.chains[name] == nil {
			stale = append(stale, name)
			tx.flushChain(name)
		}
	}
	for name := range old.sets {
		if next.sets[name] == nil {
			tx.add(unix.NFT_MSG_DELSET, 0, tx.set(name))
		}
	}
	for _, name := range stale {
		tx.add(unix.NFT_MSG_DELCHAIN, 0, tx.chain(name))
	}
	return tx
}

func (tx *transaction) addTable(flags uint32) {
	tx.add(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, tx.table.request().Add(unix.NFTA_TABLE_FLAGS, big(flags)...))
}

// dropTable deletes the table, whether or not it exists.
func (tx *transaction) dropTable() {
	tx.add(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, tx.table.request())
	tx.add(unix.NFT_MSG_DELTABLE, 0, tx.table.request())
}

// flushTable deletes the rules of every chain. It makes the table if that is missing.
func (tx *transaction) flushTable() {
	tx.add(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, tx.table.request())
	tx.add(unix.NFT_MSG_DELRULE, 0, tx.table.request())
}

func (tx *transaction) chain(name string) attributes {
	return tx.table.request().AddText(unix.NFTA_CHAIN_NAME, name)
}

func (tx *transaction) rulesOf(chain string) attributes {
	return tx.table.request().AddText(unix.NFTA_RULE_CHAIN, chain)
}

// set also starts a message about the set's elements, whose attributes have the same numbers.
func (tx *transaction) set(name string) attributes {
	return tx.table.request().AddText(unix.NFTA_SET_NAME, name)
}

func (tx *transaction) flushChain(name string) { tx.add(unix.NFT_MSG_DELRULE, 0, tx.rulesOf(name)) }

func (tx *transaction) syncRules(old, next *chainState, want Chain) {
	if old != nil {
		if slices.Equal(old.rules, next.rules) {
			return
		}
		tx.flushChain(want.Name)
	}
	for i, rule := range want.Rules {
		body, err := encodeRule(tx.rulesOf(want.Name), rule, next.rules[i])
		tx.err = errors.Join(tx.err, err)
		tx.add(unix.NFT_MSG_NEWRULE, unix.NLM_F_CREATE|unix.NLM_F_APPEND, body)
	}
}

func (tx *transaction) syncSet(old, next *setState) {
	def := &next.def
	switch {
	case old == nil:
		id := big(uint32(len(tx.messages) + 1))
		body, err := encodeSet(tx.set(def.Name).Add(unix.NFTA_SET_ID, id...), def)
		tx.err = errors.Join(tx.err, err)
		tx.add(unix.NFT_MSG_NEWSET, unix.NLM_F_CREATE, body)
		tx.addElements(def, missing(next.elements, nil))
	case !def.paired():
		tx.deleteElements(def, missing(old.elements, next.elements))
		tx.addElements(def, missing(next.elements, old.elements))
	case !maps.Equal(old.elements, next.elements):
		tx.add(unix.NFT_MSG_DELSETELEM, 0, tx.set(def.Name))
		tx.addElements(def, missing(next.elements, nil))
	}
}

func (tx *transaction) addElements(s *Set, elements []Element) {
	if s.paired() {
		slices.SortFunc(elements, func(a, b Element) int { return cmp.Compare(a.Key, b.Key) })
	}
	for chunk := range slices.Chunk(elements, chunkSize) {
		tx.add(unix.NFT_MSG_NEWSETELEM, unix.NLM_F_CREATE, tx.elements(s, chunk, true))
	}
}

func (tx *transaction) deleteElements(s *Set, elements []Element) {
	for chunk := range slices.Chunk(elements, chunkSize) {
		tx.add(unix.NFT_MSG_DELSETELEM, 0, tx.elements(s, chunk, false))
	}
}

func (tx *transaction) elements(s *Set, elements []Element, withValues bool) attributes {
	var list attributes
	for _, e := range elements {
		list = appendElement(list, s, e, withValues)
	}
	return tx.set(s.Name).AddNested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, list)
}
