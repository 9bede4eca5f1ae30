package hostfw

import (
	"golang.org/x/sys/unix"
)

// truth is whether a packet matches. Anything not understood is maybe.
type truth int

const (
	no truth = iota
	maybe
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (t truth) invertedIf(invert bool) truth {
	if invert {
		return yes - t
	}
	return t
}

// Verdicts, beside unix.NFT_JUMP and its kin. Any other may let the packet pass.
const (
	verdictDrop   = 0
	verdictAccept = 1
)

type verdict struct {
	code  int32
	chain string
}

var carryOn = verdict{code: unix.NFT_CONTINUE}

// rule says whether it matches a packet, and what happens then.
type rule func(*walk) (truth, verdict)

// table gives the rules of a chain.
type table interface{ chain(name string) []rule }

type hook uint32

const (
	prerouting hook = unix.NF_INET_PRE_ROUTING
	input      hook = unix.NF_INET_LOCAL_IN
	forward    hook = unix.NF_INET_FORWARD
)

type baseChain struct {
	table       tableID
	name        string
	hook        hook
	priority    int32
	policyDrops bool
	legacy      bool
	rules       table
}

// fates is the set of things that may become of a packet in a chain.
type fates uint8

const (
	passes fates = 1 << iota
	dropped
	returns
)

// walk follows one packet down every branch that it may take.
type walk struct {
	*packet
	// marked says that a rule may have set a mark, which is 0 until then.
	marked bool

	table table
	known map[string]fates
	// visited lists the chains entered from the latest base chain.
	visited []string
}

// blocks reports whether a base chain is certain to drop the packet. If so, an
// accept belongs before the rule at index, or at the end if that is negative.
func (w *walk) blocks(base *baseChain) (blocked bool, index int) {
	w.table, w.known, w.visited = base.rules, map[string]fates{}, nil
	all, index := w.run(base.name)
	return all&passes == 0 && (all&returns == 0 || base.policyDrops), index
}

// run also returns the index of the first rule that may drop the packet, or -1.
func (w *walk) run(chain string) (all fates, firstDrop int) {
	firstDrop = -1
	for i, r := range w.table.chain(chain) {
		matches, v := r(w)
		if matches == no {
			continue
		}
		here, goesOn := passes, matches == maybe
		switch v.code {
		case unix.NFT_CONTINUE, unix.NFT_BREAK:
			continue
		case verdictDrop:
			here = dropped
		case unix.NFT_RETURN:
			here = returns
		case unix.NFT_GOTO:
			here = w.enter(v.chain)
		case unix.NFT_JUMP:
			here = w.enter(v.chain)
			here, goesOn = here&^returns, goesOn || here&returns != 0
		}
		if all |= here; here&dropped != 0 && firstDrop < 0 {
			firstDrop = i
		}
		if !goesOn {
			return all, firstDrop
		}
	}
	return all | returns, firstDrop
}

func (w *walk) enter(chain string) fates {
	if _, ok := w.known[chain]; !ok {
		// Chains that were read at different moments can form a loop.
		w.known[chain], w.visited = passes, append(w.visited, chain)
		w.known[chain], _ = w.run(chain)
	}
	return w.known[chain]
}
