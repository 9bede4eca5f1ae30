package simulate

import (
	"bytes"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/hostfw/ruleset"
	"github.com/podway/podway/internal/kernel/nft"
)

const registerBytes = 80

// registers are the kernel's, with a note of which bytes are known.
type registers struct {
	data  [registerBytes]byte
	known [registerBytes]bool
}

func span(register ruleset.Register, size int) (from, to int) {
	n := int(min(register, registerBytes))
	from = n * unix.NFT_REG_SIZE
	if n >= unix.NFT_REG32_00 {
		from = unix.NFT_REG_SIZE + (n-unix.NFT_REG32_00)*unix.NFT_REG32_SIZE
	}
	return min(from, registerBytes), min(from+size, registerBytes)
}

// store pads a value to a whole word. After nil, all from the register on is unknown.
func (r *registers) store(register ruleset.Register, value []byte) {
	from, to := span(register, (len(value)+3)&^3)
	if value == nil {
		clear(r.known[from:])
	}
	clear(r.data[from:to])
	copy(r.data[from:to], value)
	for i := from; i < to; i++ {
		r.known[i] = true
	}
}

// load returns nil unless all of the value is known.
func (r *registers) load(register ruleset.Register, size int) []byte {
	from, to := span(register, size)
	if size == 0 || to-from != size || slices.Contains(r.known[from:to], false) {
		return nil
	}
	return bytes.Clone(r.data[from:to])
}

func (r *registers) bitwise(s ruleset.Bitwise) {
	result := r.load(s.From, min(len(s.And), len(s.Xor)))
	for i := range result {
		result[i] = result[i]&s.And[i] ^ s.Xor[i]
	}
	r.store(s.Into, result)
}

func (r *registers) compare(s ruleset.Compare) truth {
	got := r.load(s.From, len(s.Value))
	order := bytes.Compare(got, s.Value)
	results := [...]bool{
		unix.NFT_CMP_EQ: order == 0, unix.NFT_CMP_NEQ: order != 0, unix.NFT_CMP_LT: order < 0,
		unix.NFT_CMP_LTE: order <= 0, unix.NFT_CMP_GT: order > 0, unix.NFT_CMP_GTE: order >= 0,
	}
	if got == nil || s.Op >= uint32(len(results)) {
		return maybe
	}
	return truthOf(results[s.Op])
}

func (r *registers) inRange(s ruleset.Range) truth {
	got := r.load(s.From, len(s.First))
	if got == nil {
		return maybe
	}
	inside := bytes.Compare(got, s.First) >= 0 && bytes.Compare(got, s.Last) <= 0
	return truthOf(inside).invertedIf(s.Inverted)
}

func (r *registers) lookup(s ruleset.Lookup) (truth, ruleset.Verdict) {
	found, element := r.find(s)
	switch {
	case !s.IsMap:
		return found.invertedIf(s.Inverted), carryOn
	case s.Into != unix.NFT_REG_VERDICT:
		var value []byte
		if found == yes {
			value = []byte(element.Value)
		}
		r.store(s.Into, value)
		return found, carryOn
	case found == yes:
		return yes, ruleset.Verdict{Code: int32(element.Verdict.Kind), Chain: element.Verdict.Chain}
	default:
		return found, ruleset.Verdict{Code: ruleset.Accept}
	}
}

func (r *registers) find(s ruleset.Lookup) (truth, *nft.ElementInfo) {
	size, err := s.Set.KeySize()
	key := r.load(s.From, size)
	if key == nil || err != nil {
		return maybe, nil
	}
	element, err := s.Set.Find(key)
	if err != nil {
		return maybe, nil
	}
	return truthOf(element != nil), element
}
