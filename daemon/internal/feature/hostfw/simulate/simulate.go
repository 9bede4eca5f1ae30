// Package simulate sends a packet through other programs' chains, on paper. What
// it does not understand may match or not, so it calls a packet blocked only
// if every branch drops it.
package simulate

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/hostfw/ruleset"
	"github.com/podway/podway/daemon/internal/model/machine"
	"github.com/podway/podway/internal/kernel/nft"
)

// Packet is the first of a connection.
type Packet struct {
	// Hook is nft.Input or nft.Forward.
	Hook                 nft.Point
	In, Out              machine.Link
	From, To             netip.Addr
	Protocol             uint8
	SourcePort, DestPort uint16
	// Untracked packets do not match "ct state new".
	Untracked bool
	// Translated says that the destination was changed, which may also have set a mark.
	Translated bool
}

// Family returns the packet's family.
func (p *Packet) Family() nft.Family { return nft.FamilyOf(p.From) }

// Block is a base chain that is certain to drop a packet.
type Block struct {
	Chain *ruleset.BaseChain
	// Index is that of the first rule in the way, or -1 for the policy.
	Index int
	// Visited lists the chains that the packet entered from there.
	Visited []string
}

// Send takes the chains in the order that packets meet them.
func Send(p *Packet, chains []*ruleset.BaseChain) (blocks []Block) {
	w := walk{Packet: p, marked: p.Translated}
	for _, c := range chains {
		sameFamily := c.Table.Family == unix.NFPROTO_INET || c.Table.Family == uint8(p.Family())
		if !sameFamily || c.Hook != nft.Prerouting && c.Hook != p.Hook {
			continue
		}
		w.table, w.known, w.visited = c.Rules, map[string]fates{}, nil
		all, index := w.run(c.Name)
		blocked := all&passes == 0 && (all&returns == 0 || c.PolicyDrops)
		// Prerouting matters only for the marks that it sets.
		if blocked && c.Hook != nft.Prerouting {
			blocks = append(blocks, Block{c, index, w.visited})
		}
	}
	return blocks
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
	*Packet
	// marked says that a rule may have set a mark, which is 0 until then.
	marked bool

	table   ruleset.Table
	known   map[string]fates
	visited []string
}

// run also returns the index of the first rule that may drop the packet, or -1.
func (w *walk) run(chain string) (all fates, firstDrop int) {
	firstDrop = -1
	for i, rule := range w.table.Chain(chain) {
		matches, v := w.evaluate(rule)
		if matches == no {
			continue
		}
		here, goesOn := passes, matches == maybe
		switch v.Code {
		case unix.NFT_CONTINUE, unix.NFT_BREAK:
			continue
		case ruleset.Drop:
			here = dropped
		case unix.NFT_RETURN:
			here = returns
		case unix.NFT_GOTO:
			here = w.enter(v.Chain)
		case unix.NFT_JUMP:
			here = w.enter(v.Chain)
			goesOn = goesOn || here&returns != 0
			here &^= returns
		}
		all |= here
		if here&dropped != 0 && firstDrop < 0 {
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
		w.visited = append(w.visited, chain)
		w.known[chain] = passes // chains that were read at different moments can form a loop
		w.known[chain], _ = w.run(chain)
	}
	return w.known[chain]
}
