package nft

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
)

// The elements of a message share one attribute, whose length has 16 bits.
const chunkSize = 200

type transaction struct {
	w     *Writer
	dirty bool
	sets  uint32
	err   error
}

func (w *Writer) begin() *transaction { return &transaction{w: w} }

func (tx *transaction) conn() *connection {
	tx.dirty = true
	return tx.w.conn
}

func (tx *transaction) commit() (changed bool, err error) {
	if tx.err != nil || !tx.dirty {
		return false, tx.err
	}
	tx.w.conn.extendDeadline()
	err = tx.w.conn.Flush()
	// One refused message makes every later one fail too: the first is the cause.
	for many := (interface{ Unwrap() []error })(nil); errors.As(err, &many); {
		err = many.Unwrap()[0]
	}
	return true, err
}

// write sends what turns old into next, in the order that references need.
func (w *Writer) write(old, next *state, want Table) (changed bool, err error) {
	if err := w.open(); err != nil {
		return false, err
	}
	tx := w.begin()
	if !old.canBecome(next) {
		if !w.owned { // which addTable replaces
			tx.dropTable()
		}
		old = &state{}
	}
	if !old.exists {
		tx.addTable()
	}
	for _, chain := range want.Chains {
		if old.chains[chain.Name] == nil {
			tx.conn().AddChain(tx.chain(chain.Name, chain.Hook))
		}
	}
	for _, set := range want.Sets {
		tx.syncSet(old.sets[set.Name], next.sets[set.Name])
	}
	for _, chain := range want.Chains {
		tx.syncRules(old.chains[chain.Name], next.chains[chain.Name], chain)
	}
	var stale []*nftables.Chain
	for name := range old.chains {
		if next.chains[name] == nil {
			stale = append(stale, tx.chain(name, nil))
			tx.conn().FlushChain(tx.chain(name, nil))
		}
	}
	for name := range old.sets {
		if next.sets[name] == nil {
			tx.conn().DelSet(&nftables.Set{Table: w.table, Name: name})
		}
	}
	for _, chain := range stale {
		tx.conn().DelChain(chain)
	}
	return tx.commit()
}

func (tx *transaction) addTable() {
	if tx.w.owned {
		tx.err = tx.w.conn.createOwned(tx.w.table.Name)
	} else {
		tx.conn().AddTable(tx.w.table)
	}
}

// dropTable deletes the table, whether or not it exists.
func (tx *transaction) dropTable() {
	tx.conn().AddTable(tx.w.table)
	tx.conn().DelTable(tx.w.table)
}

func (tx *transaction) chain(name string, hook *Hook) *nftables.Chain {
	chain := &nftables.Chain{Table: tx.w.table, Name: name}
	if hook != nil {
		chain.Type = hook.Type
		chain.Hooknum = nftables.ChainHookRef(nftables.ChainHook(hook.Point))
		chain.Priority = nftables.ChainPriorityRef(nftables.ChainPriority(hook.Priority))
	}
	return chain
}

func (tx *transaction) syncRules(old, next *chainState, want Chain) {
	chain := tx.chain(want.Name, nil)
	if old != nil {
		if slices.Equal(old.rules, next.rules) {
			return
		}
		tx.conn().FlushChain(chain)
	}
	for i, rule := range want.Rules {
		code, text := rule.split()
		notes := ruleUserData(text, next.rules[i])
		tx.conn().AddRule(&nftables.Rule{Table: tx.w.table, Chain: chain, Exprs: code, UserData: notes})
	}
}

func (tx *transaction) syncSet(old, next *setState) {
	switch {
	case old == nil:
		tx.err = errors.Join(tx.err, tx.conn().AddSet(tx.set(&next.def), nil))
		tx.addElements(&next.def, missing(next.elements, nil))
	case !next.def.paired():
		tx.deleteElements(&next.def, missing(old.elements, next.elements))
		tx.addElements(&next.def, missing(next.elements, old.elements))
	case !maps.Equal(old.elements, next.elements):
		tx.conn().FlushSet(tx.set(&next.def))
		tx.addElements(&next.def, missing(next.elements, nil))
	}
}

func (tx *transaction) set(s *Set) *nftables.Set {
	tx.sets++
	set := &nftables.Set{
		Table: tx.w.table, ID: tx.sets, Name: s.Name, Comment: string(s.fingerprint()),
		KeyType: tx.datatype(s.Key), Interval: s.Interval, Counter: s.Counter,
		Concatenation: s.Interval && len(s.Key) > 1,
	}
	if len(s.Key) == 1 && s.Key[0] == nftables.TypeIFName {
		set.KeyByteOrder = binaryutil.NativeEndian // or nft prints the names backwards
	}
	if len(s.Value) > 0 {
		set.IsMap, set.DataType = true, tx.datatype(s.Value)
	}
	return set
}

func (tx *transaction) datatype(types []nftables.SetDatatype) nftables.SetDatatype {
	if len(types) == 1 {
		return types[0]
	}
	t, err := nftables.ConcatSetType(types...)
	tx.err = errors.Join(tx.err, err)
	return t
}

func (tx *transaction) addElements(s *Set, elements []Element) {
	if s.paired() {
		slices.SortFunc(elements, func(a, b Element) int { return cmp.Compare(a.Key, b.Key) })
	}
	for chunk := range slices.Chunk(elements, chunkSize) {
		tx.err = errors.Join(tx.err, tx.conn().SetAddElements(tx.set(s), encode(s, chunk, true)))
	}
}

func (tx *transaction) deleteElements(s *Set, elements []Element) {
	for chunk := range slices.Chunk(elements, chunkSize) {
		tx.err = errors.Join(tx.err, tx.conn().SetDeleteElements(tx.set(s), encode(s, chunk, false)))
	}
}

func encode(s *Set, elements []Element, withValues bool) []nftables.SetElement {
	out := make([]nftables.SetElement, 0, len(elements))
	for _, e := range elements {
		encoded := nftables.SetElement{Key: []byte(e.Key)}
		if withValues && s.isVerdictMap() {
			encoded.VerdictData = &e.Verdict
		} else if withValues {
			encoded.Val = []byte(e.Value)
		}
		if !s.paired() {
			encoded.KeyEnd = []byte(e.KeyEnd)
		}
		out = append(out, encoded)
		if s.paired() {
			// The range ends before a marker, or never if it holds the highest key.
			if after, wrapped := step(e.KeyEnd, 1); !wrapped {
				out = append(out, nftables.SetElement{Key: []byte(after), IntervalEnd: true})
			}
		}
	}
	return out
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
