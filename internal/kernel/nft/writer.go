package nft

import (
	"errors"
	"fmt"
	"slices"
)

// Writer keeps one table, in the network namespace of the calling thread. It
// is not safe for concurrent use.
type Writer struct {
	table TableID
	owned bool
	conn  *connection
	known *state // what the kernel holds; nil when it has to be read
}

// NewWriter returns the writer of the inet table with this name.
func NewWriter(name string) *Writer {
	return &Writer{table: Inet(name)}
}

// Forget makes the next Apply read the kernel instead of trusting what was
// last written. Call it when another program may have changed the table.
func (w *Writer) Forget() { w.known = nil }

// ForgetElements frees the memory of the sets' elements. The next Apply reads the
// kernel, and until then Update must be given exactly what changes.
func (w *Writer) ForgetElements() {
	if w.known != nil {
		w.known.withoutElements = true
		for _, set := range w.known.sets {
			set.elements = nil
		}
	}
}

// Close releases the writer's socket and leaves the table in place, unless it is owned.
func (w *Writer) Close() {
	if w.conn != nil {
		w.conn.close()
	}
	w.conn, w.known = nil, nil
}

// Apply makes the table equal to want and reports whether that took a write.
func (w *Writer) Apply(want Table) (changed bool, err error) {
	next, err := stateOf(want)
	if err != nil {
		return false, w.fail("encoding", err)
	}
	if w.known == nil || w.known.withoutElements {
		if err := w.open(); err != nil {
			return false, err
		}
		w.known, err = w.conn.state(w.table, w.owned, next)
		if err != nil {
			return false, w.fail("reading", err)
		}
	}
	changed, err = w.write(w.known, next, want)
	if err != nil {
		// The table is not what it seemed. Replacing it whole is still one transaction.
		w.Close()
		changed, err = w.write(&state{foreign: true}, next, want)
	}
	if err != nil {
		return false, w.fail("writing", err)
	}
	w.known = next
	return changed, nil
}

// Patch turns one part of the table into another, at a cost that does not depend on the
// rest. It trusts that the kernel holds before. A set that other parts share stands in both,
// with only this part's elements. After an error, Apply has to run.
func (w *Writer) Patch(before, after Table) (changed bool, err error) {
	w.known = nil
	old, oldErr := stateOf(before)
	next, nextErr := stateOf(after)
	if err := errors.Join(oldErr, nextErr); err != nil {
		return false, w.fail("encoding", err)
	}
	if !old.canBecome(next) {
		return false, ErrUnknown
	}
	changed, err = w.write(old, next, after)
	if err != nil {
		return false, w.fail("updating", err)
	}
	return changed, nil
}

// Member is an element of a named set.
type Member struct {
	Set string
	Element
}

// ErrUnknown is Update's error when Apply has to run first.
var ErrUnknown = errors.New("the table's content is not known")

// Update removes and then adds set elements, at a cost that does not depend on
// the table's size. It does not serve interval sets with a simple key.
func (w *Writer) Update(remove, add []Member) error {
	if w.known == nil {
		return ErrUnknown
	}
	for _, m := range slices.Concat(remove, add) {
		if set := w.known.sets[m.Set]; set == nil || set.def.paired() {
			return fmt.Errorf("set %s: %w", m.Set, ErrUnknown)
		}
	}
	gone, fresh := map[*setState][]Element{}, map[*setState][]Element{}
	for _, m := range remove {
		if set := w.known.sets[m.Set]; w.known.withoutElements || set.elements[m.Element] {
			delete(set.elements, m.Element)
			gone[set] = append(gone[set], m.Element)
		}
	}
	for _, m := range add {
		if set := w.known.sets[m.Set]; !set.elements[m.Element] {
			if !w.known.withoutElements {
				set.elements[m.Element] = true
			}
			fresh[set] = append(fresh[set], m.Element)
		}
	}
	tx := w.begin()
	for set, elements := range gone {
		tx.deleteElements(&set.def, elements)
	}
	for set, elements := range fresh {
		tx.addElements(&set.def, elements)
	}
	if _, err := tx.commit(); err != nil {
		return w.fail("updating", err)
	}
	return nil
}

// Exists reports whether the kernel has the table, in one round trip.
func (w *Writer) Exists() (bool, error) {
	if err := w.open(); err != nil {
		return false, err
	}
	table, err := w.conn.Table(w.table)
	if err != nil {
		return false, w.fail("looking for", err)
	}
	return table != nil, nil
}

// Delete removes the table and reports whether it was there.
func (w *Writer) Delete() (existed bool, err error) {
	w.known = nil
	existed, err = w.Exists()
	if w.owned {
		w.Close()
		return existed, err
	}
	if !existed {
		return false, err
	}
	if err := w.remove(); err != nil {
		return false, w.fail("deleting", err)
	}
	return true, nil
}

// remove takes two transactions. While the kernel deletes a table, its maps are empty before
// its chains stop running, so a packet could meet a refusal that no state of the table holds.
func (w *Writer) remove() error {
	rules := w.begin()
	rules.flushTable()
	if _, err := rules.commit(); err != nil {
		return err
	}
	table := w.begin()
	table.dropTable()
	_, err := table.commit()
	return err
}

// Counters returns the packets counted by each element of a set, by key.
func (w *Writer) Counters(set string) (map[string]uint64, error) {
	if err := w.open(); err != nil {
		return nil, err
	}
	elements, err := w.conn.Elements(w.table, set)
	if err != nil {
		return nil, w.fail("reading counters of", err)
	}
	counts := make(map[string]uint64, len(elements))
	for _, e := range elements {
		counts[e.Key] = e.Packets
	}
	return counts, nil
}

func (w *Writer) open() (err error) {
	if w.conn == nil {
		if w.conn, err = dial(); err != nil {
			return fmt.Errorf("opening nftables (is the nf_tables module loaded?): %w", err)
		}
	}
	return nil
}

// fail drops the connection, which may hold unread answers.
func (w *Writer) fail(doing string, err error) error {
	w.Close()
	return fmt.Errorf("%s nftables table inet %s: %w", doing, w.table.Name, err)
}
