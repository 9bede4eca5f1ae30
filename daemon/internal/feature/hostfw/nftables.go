package hostfw

import (
	"bytes"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
)

// nftTable reads chains as they are reached.
type nftTable struct {
	kernel *kernel
	id     tableID
	chains map[string][]rule
	err    error
}

func (t *nftTable) chain(name string) []rule {
	if _, ok := t.chains[name]; !ok {
		raw, err := t.kernel.rules(t.id, name)
		t.chains[name], t.err = nil, errors.Join(t.err, err)
		for _, r := range raw {
			t.chains[name] = append(t.chains[name], func(w *walk) (truth, verdict) { return t.evaluate(w, r) })
		}
	}
	return t.chains[name]
}

// registers are the kernel's, with a note of which bytes are known.
type registers struct {
	data  [80]byte
	known [80]bool
}

func (r *registers) span(register nlsock.Attributes, size int) (from, to int) {
	n := int(register.BigUint32())
	if from = n * unix.NFT_REG_SIZE; n >= unix.NFT_REG32_00 {
		from = unix.NFT_REG_SIZE + (n-unix.NFT_REG32_00)*unix.NFT_REG32_SIZE
	}
	return min(from, len(r.data)), min(from+size, len(r.data))
}

// store pads a value to a whole word. After nil, all from the register on is unknown.
func (r *registers) store(register nlsock.Attributes, value []byte) {
	from, to := r.span(register, (len(value)+3)&^3)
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
func (r *registers) load(register nlsock.Attributes, size int) []byte {
	from, to := r.span(register, size)
	if size == 0 || to-from != size || slices.Contains(r.known[from:to], false) {
		return nil
	}
	return bytes.Clone(r.data[from:to])
}

func value(a nlsock.Attributes, kind uint16) []byte { return a.Get(kind).Get(unix.NFTA_DATA_VALUE) }

func parseVerdict(data nlsock.Attributes) verdict {
	v := data.Get(unix.NFTA_DATA_VERDICT)
	return verdict{int32(v.Get(unix.NFTA_VERDICT_CODE).BigUint32()), v.Get(unix.NFTA_VERDICT_CHAIN).Text()}
}

func (t *nftTable) evaluate(w *walk, rule nlsock.Attributes) (truth, verdict) {
	var r registers
	matches := yes
	for name, a := range expressions(rule) {
		step, v := yes, carryOn
		switch name {
		case "counter", "log":
		case "meta", "ct", "payload", "fib":
			w.loadField(name, a, &r)
		case "bitwise":
			r.bitwise(a)
		case "cmp":
			step = r.compare(a)
		case "range":
			step = r.inRange(a)
		case "lookup":
			step, v = t.lookup(a, &r)
		case "immediate":
			if register := a.Get(unix.NFTA_IMMEDIATE_DREG); register.BigUint32() == unix.NFT_REG_VERDICT {
				v = parseVerdict(a.Get(unix.NFTA_IMMEDIATE_DATA))
			} else {
				r.store(register, value(a, unix.NFTA_IMMEDIATE_DATA))
			}
		case "reject":
			v.code = verdictDrop
		case "queue", "synproxy", "notrack": // another program decides, or the packet is no longer the sample
			v.code = verdictAccept
		case "match":
			step = w.xtMatch(a.Get(unix.NFTA_MATCH_NAME).Text(), a.Get(unix.NFTA_MATCH_REV).BigUint32(),
				blob(a.Get(unix.NFTA_MATCH_INFO)))
		case "target":
			v = w.xtTarget(a.Get(unix.NFTA_TARGET_NAME).Text())
		default:
			step, r = maybe, registers{}
		}
		if matches = min(matches, step); matches == no || v != carryOn {
			return matches, v
		}
	}
	return matches, carryOn
}

func (r *registers) bitwise(a nlsock.Attributes) {
	and, xor := value(a, unix.NFTA_BITWISE_MASK), value(a, unix.NFTA_BITWISE_XOR)
	result := r.load(a.Get(unix.NFTA_BITWISE_SREG), min(len(and), len(xor))) // a shift has neither
	for i := range result {
		result[i] = result[i]&and[i] ^ xor[i]
	}
	r.store(a.Get(unix.NFTA_BITWISE_DREG), result)
}

func (r *registers) compare(a nlsock.Attributes) truth {
	want := value(a, unix.NFTA_CMP_DATA)
	got := r.load(a.Get(unix.NFTA_CMP_SREG), len(want))
	order := bytes.Compare(got, want)
	results := [...]bool{
		unix.NFT_CMP_EQ: order == 0, unix.NFT_CMP_NEQ: order != 0, unix.NFT_CMP_LT: order < 0,
		unix.NFT_CMP_LTE: order <= 0, unix.NFT_CMP_GT: order > 0, unix.NFT_CMP_GTE: order >= 0,
	}
	if op := a.Get(unix.NFTA_CMP_OP).BigUint32(); got != nil && int(op) < len(results) {
		return truthOf(results[op])
	}
	return maybe
}

func (r *registers) inRange(a nlsock.Attributes) truth {
	first, last := value(a, unix.NFTA_RANGE_FROM_DATA), value(a, unix.NFTA_RANGE_TO_DATA)
	got := r.load(a.Get(unix.NFTA_RANGE_SREG), len(first))
	if got == nil {
		return maybe
	}
	inside := bytes.Compare(got, first) >= 0 && bytes.Compare(got, last) <= 0
	return truthOf(inside).invertedIf(a.Get(unix.NFTA_RANGE_OP).BigUint32() == unix.NFT_RANGE_NEQ)
}

func (t *nftTable) lookup(a nlsock.Attributes, r *registers) (truth, verdict) {
	set, into := a.Get(unix.NFTA_LOOKUP_SET).Text(), a.Get(unix.NFTA_LOOKUP_DREG)
	size, err := t.kernel.keySize(t.id, set)
	key, found := r.load(a.Get(unix.NFTA_LOOKUP_SREG), size), maybe
	var element nlsock.Attributes
	if key != nil && err == nil {
		if element, err = t.kernel.element(t.id, set, key); err == nil {
			found = truthOf(element != nil)
		}
	}
	switch {
	case into == nil:
		return found.invertedIf(a.Get(unix.NFTA_LOOKUP_FLAGS).BigUint32()&unix.NFT_LOOKUP_F_INV != 0), carryOn
	case into.BigUint32() != unix.NFT_REG_VERDICT:
		r.store(into, value(element, unix.NFTA_SET_ELEM_DATA))
		return found, carryOn
	case found == yes:
		return yes, parseVerdict(element.Get(unix.NFTA_SET_ELEM_DATA))
	default:
		return found, verdict{code: verdictAccept}
	}
}
