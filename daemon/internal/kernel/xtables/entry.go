package xtables

import (
	"encoding/binary"
	"iter"

	"golang.org/x/sys/unix"
)

// Blob is one of the kernel's structures. It reads as zero past its end.
type Blob []byte

// From returns the bytes from an offset on.
func (b Blob) From(at int) Blob { return b[min(max(at, 0), len(b)):] }

// Bytes returns a copy of a field.
func (b Blob) Bytes(at, size int) []byte {
	field := make([]byte, size)
	copy(field, b.From(at))
	return field
}

// U8 reads a number, as do U16 and U32.
func (b Blob) U8(at int) uint8   { return b.Bytes(at, 1)[0] }
func (b Blob) U16(at int) uint16 { return binary.NativeEndian.Uint16(b.Bytes(at, 2)) }
func (b Blob) U32(at int) uint32 { return binary.NativeEndian.Uint32(b.Bytes(at, 4)) }

// Text reads a string that ends with a zero, or after size bytes.
func (b Blob) Text(at, size int) string { return unix.ByteSliceToString(b.Bytes(at, size)) }

// Extension is a match or a target. A target with no name has a verdict, or the offset of a rule, as its Data.
type Extension struct {
	Name     string
	Revision uint32
	Data     Blob
}

func parseExtension(b Blob) Extension {
	return Extension{b.Text(extensionNameAt, revisionAt-extensionNameAt), uint32(b.U8(revisionAt)), b.From(dataAt)}
}

// Entry is one rule of a table.
type Entry struct {
	// At is its offset in the table, and Next that of the rule after it.
	At, Next int
	// Header starts with struct ipt_ip or struct ip6t_ip6.
	Header, matches Blob
	Target          Extension
}

// Entry returns the rule at an offset.
func (t *Table) Entry(at int) Entry {
	rule := t.Entries.From(at)
	target := min(int(rule.U16(t.targetOffsetAt)), len(rule))
	return Entry{
		At: at, Next: at + int(rule.U16(t.targetOffsetAt+2)), Header: rule,
		matches: rule[:target].From(t.entrySize), Target: parseExtension(rule.From(target)),
	}
}

// EntriesFrom yields the rules from an offset to the table's end.
func (t *Table) EntriesFrom(at int) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for e := t.Entry(at); e.Next > e.At && yield(e); {
			e = t.Entry(e.Next)
		}
	}
}

// Matches returns the rule's matches.
func (e Entry) Matches() (matches []Extension) {
	for rest := e.matches; len(rest) > 0; rest = rest.From(max(int(rest.U16(0)), dataAt)) {
		matches = append(matches, parseExtension(rest))
	}
	return matches
}

// Starts returns the name of the chain whose head this rule is, or "". One last head ends the table.
func (e Entry) Starts() string {
	const chainNameSize = 30
	if e.Target.Name != chainHead {
		return ""
	}
	return e.Target.Data.Text(0, chainNameSize)
}

// BuiltIn returns the offsets of the first rule of a hook's chain, and of its policy.
func (t *Table) BuiltIn(hook int) (first, policy int) {
	return int(t.Info.U32(hooksAt + 4*hook)), int(t.Info.U32(policiesAt + 4*hook))
}
