package xtables

import (
	"bytes"
	"cmp"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
)

// Rule is an entry that a user could delete: no head of a chain, and no policy.
type Rule struct {
	Entry
	// Chain is the one that holds the rule, and empty if that is built in. Calls is the one that it jumps to, if any.
	Chain, Calls string
}

// Mentions reports whether the rule holds a text, as in its comment or the name of a link.
func (r Rule) Mentions(text string) bool { return bytes.Contains(r.Header[:r.Next-r.At], []byte(text)) }

// Rules returns the table's rules in order.
func (t *Table) Rules() (rules []Rule) {
	entries := slices.Collect(t.EntriesFrom(0))
	chainAt := t.chainsByOffset()
	var policies []int
	for _, hook := range t.hooks() {
		_, policy := t.BuiltIn(hook)
		policies = append(policies, policy)
	}
	for i, e := range entries {
		// A chain that a user made ends with a return, which comes right before the next head.
		endsChain := chainAt[e.At] != "" && i+1 < len(entries) && entries[i+1].Starts() != ""
		if e.Starts() != "" || endsChain || slices.Contains(policies, e.At) {
			continue
		}
		rule := Rule{Entry: e, Chain: chainAt[e.At]}
		if to, jumps := e.jump(); jumps && to != e.Next { // a rule with no target goes on to the next
			rule.Calls = chainAt[to]
		}
		rules = append(rules, rule)
	}
	return rules
}

// hooks returns those at which the table has a built-in chain.
func (t *Table) hooks() (hooks []int) {
	for hook := range unix.NF_INET_NUMHOOKS {
		if t.Info.U32(validHooksAt)&(1<<hook) != 0 {
			hooks = append(hooks, hook)
		}
	}
	return hooks
}

// chainsByOffset names the chain of each entry. The built-in chains come first, and have no name here.
func (t *Table) chainsByOffset() map[int]string {
	chainAt, chain := map[int]string{}, ""
	for e := range t.EntriesFrom(0) {
		chain = cmp.Or(e.Starts(), chain)
		chainAt[e.At] = chain
	}
	return chainAt
}

// jump returns the offset at which a packet goes on.
func (e Entry) jump() (to int, jumps bool) {
	to = int(int32(e.Target.Data.U32(0)))
	return to, e.Target.Name == "" && to >= 0 // a verdict is negative
}

// HasRules reports whether a chain that a user made exists, and has a rule.
func (t *Table) HasRules(chain string) bool {
	return slices.ContainsFunc(t.Rules(), func(r Rule) bool { return r.Chain == chain })
}

// Drops reports whether the built-in chain of a hook has the policy DROP.
func (t *Table) Drops(hook int) bool {
	const drop = -1 // -NF_DROP - 1
	_, policy := t.BuiltIn(hook)
	return int32(t.Entry(policy).Target.Data.U32(0)) == drop
}

// Flush deletes the rules of a chain that a user made.
func Flush(f nft.Family, table, chain string) error {
	t, err := Read(f, table)
	if t == nil {
		return err
	}
	_, err = t.Delete(func(string) bool { return false }, func(r Rule) bool { return r.Chain == chain })
	return err
}

// Delete deletes some chains that users made, the rules that lead to them, and some other rules. The rest keep their
// counters. The kernel refuses it if another program has added or deleted a rule since the table was read.
// The table cannot be used afterwards.
func (t *Table) Delete(chain func(name string) bool, rule func(Rule) bool) (changed bool, err error) {
	goes := func(name string) bool { return name != "" && name != chainHead && chain(name) }
	doomed := map[int]bool{}
	for at, name := range t.chainsByOffset() {
		if goes(name) {
			doomed[at] = true
		}
	}
	for _, r := range t.Rules() {
		if goes(r.Calls) || rule(r) {
			doomed[r.At] = true
		}
	}
	if len(doomed) == 0 {
		return false, nil
	}
	return true, t.replace(doomed)
}

// replace writes the table without the entries at some offsets.
func (t *Table) replace(doomed map[int]bool) error {
	old := slices.Collect(t.EntriesFrom(0))
	// What led to a deleted entry leads to the next one that stays.
	movedTo, size := map[int]uint32{}, 0
	for _, e := range old {
		movedTo[e.At] = uint32(size)
		if !doomed[e.At] {
			size += e.Next - e.At
		}
	}
	var entries []byte
	for _, e := range old {
		if to, jumps := e.jump(); jumps {
			order.PutUint32(e.Target.Data, movedTo[to])
		}
		if !doomed[e.At] {
			entries = append(entries, t.Entries[e.At:e.Next]...)
		}
	}
	hooks := t.Info[hooksAt:countAt] // the first and the last rule of each built-in chain
	for offset := range slices.Chunk(hooks, 4) {
		order.PutUint32(offset, movedTo[int(order.Uint32(offset))])
	}
	count := uint32(len(old) - len(doomed))

	// struct ipt_replace, through which the kernel returns the old counters.
	counters := make([]byte, len(old)*counterSize)
	var pinned runtime.Pinner
	pinned.Pin(&counters[0])
	defer pinned.Unpin()
	replace := append(make([]byte, nameSize), t.Info[validHooksAt:hooksAt]...)
	replace = order.AppendUint32(order.AppendUint32(replace, count), uint32(len(entries)))
	replace = order.AppendUint32(append(replace, hooks...), uint32(len(old)))
	replace = order.AppendUint64(replace, uint64(uintptr(unsafe.Pointer(&counters[0]))))
	if err := t.call(unix.SYS_SETSOCKOPT, setReplace, append(replace, entries...)); err != nil {
		return err
	}
	header := make([]byte, headerSize)
	order.PutUint32(header[headerNumberAt:], count)
	var kept []byte
	for i, e := range old {
		if !doomed[e.At] {
			kept = append(kept, counters[i*counterSize:][:counterSize]...)
		}
	}
	return t.call(unix.SYS_SETSOCKOPT, addCounters, slices.Concat(header, kept))
}
