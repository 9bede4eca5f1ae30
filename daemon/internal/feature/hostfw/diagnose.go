package hostfw

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/kernel/nft"
)

// doctor sends sample packets through other programs' chains, on paper.
type doctor struct {
	// listed are the base chains of nftables, as last listed.
	listed []*baseChain
	// last is the latest diagnosis.
	last []problem.Problem
}

// confirms takes a diagnosis, and reports whether the one before was the same.
// Firewall managers reload one family and one chain at a time, and a reading in
// between gives a command that does half the job, or blames the wrong program.
func (d *doctor) confirms(problems []problem.Problem) bool {
	same := slices.Equal(problems, d.last)
	d.last = problems
	return same
}

// finding is a base chain that drops a sample.
type finding struct {
	*packet
	chain *baseChain
	// index is that of the first rule in the way, or -1 for the policy.
	index   int
	visited []string
}

// diagnose lists the base chains anew only if told to. With acceptsWork, it
// takes for granted the accept rules that may be about to be written.
func (d *doctor) diagnose(n *Node, relist, acceptsWork bool) ([]problem.Problem, error) {
	k, err := dial()
	if err != nil {
		return nil, err
	}
	defer k.close()
	if relist {
		if d.listed, err = k.baseChains(); err != nil {
			return nil, err
		}
	}
	tables := map[tableID]*nftTable{}
	chains, err := d.read(k, tables)
	if err != nil {
		return nil, err
	}
	var findings []finding
	for _, p := range n.samples() {
		w := walk{packet: &p}
		for _, c := range chains {
			// Prerouting matters only for the marks that it sets.
			if c.table.family != unix.NFPROTO_INET && c.table.family != uint8(p.family()) ||
				c.hook != prerouting && c.hook != p.hook() {
				continue
			}
			c := *c
			c.policyDrops = c.policyDrops && (!acceptsWork || !c.takesAccepts())
			if blocked, index := w.blocks(&c); blocked && c.hook != prerouting {
				findings = append(findings, finding{&p, &c, index, w.visited})
			}
		}
	}
	for _, t := range tables {
		err = errors.Join(err, t.err)
	}
	return n.advise(findings), err
}

// read returns the base chains that are in force, in the order that packets meet them.
func (d *doctor) read(k *kernel, tables map[tableID]*nftTable) (chains []*baseChain, err error) {
	for _, listed := range d.listed {
		c, chainErr := k.baseChain(listed.table, listed.name)
		dormant, tableErr := k.dormant(listed.table)
		if err = errors.Join(err, chainErr, tableErr); c == nil || dormant {
			continue
		}
		if tables[c.table] == nil {
			tables[c.table] = &nftTable{kernel: k, id: c.table, chains: map[string][]rule{}}
		}
		c.rules, chains = tables[c.table], append(chains, c)
	}
	for _, f := range nft.Families {
		legacy, legacyErr := readLegacy(f)
		chains, err = append(chains, legacy...), errors.Join(err, legacyErr)
	}
	slices.SortStableFunc(chains, func(a, b *baseChain) int {
		return cmp.Or(cmp.Compare(a.hook, b.hook), cmp.Compare(a.priority, b.priority))
	})
	return chains, err
}
