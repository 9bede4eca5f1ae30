package enforce

import (
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// contents are the elements that follow from pods and nodes, by set.
type contents map[string][]nft.Element

func contentsOf(program *policy.Program, e policy.Elements) contents {
	c := contents{}
	add := func(set string, element nft.Element) { c[set] = append(c[set], element) }
	for _, d := range policy.Directions {
		for _, pod := range e.Isolated[d] {
			link := nft.Name(pod.Link)
			add(isolatedSet(d), nft.Element{Key: link})
			add(deniedSet(d), nft.Element{Key: link})
			add(selfSet(d), nft.Element{Key: nft.Concat(link, link)})
			for n, chain := range pod.Chains {
				add(slotMap(d, n), nft.Element{
					Key: link, Verdict: expr.Verdict{Kind: expr.VerdictJump, Chain: policyChain(chain)},
				})
			}
			if n := len(pod.Chains); n < program.Depth[d] {
				add(slotMap(d, n), nft.Element{
					Key: link, Verdict: expr.Verdict{Kind: expr.VerdictGoto, Chain: denyChain(d)},
				})
			}
		}
	}
	for _, f := range nft.Families {
		c[tunnelsSet(f)] = addrElements(e.Tunnels, f)
		for id, addrs := range e.BlockTunnels {
			c[blockNodesSet(id, f)] = addrElements(addrs, f)
		}
		for id, addrs := range e.Peers {
			c[peersSet(id, f)] = addrElements(addrs, f)
		}
	}
	for id, targets := range e.Names {
		for _, t := range targets {
			add(namedSet(id, nft.FamilyOf(t.Addr())), nft.Element{
				Key: nft.Concat(nft.Addr(t.Addr()), nft.Port(t.Port())),
			})
		}
	}
	return c
}

func addrElements(addrs []netip.Addr, f nft.Family) (elements []nft.Element) {
	for _, addr := range addrs {
		if nft.FamilyOf(addr) == f {
			elements = append(elements, nft.Element{Key: nft.Addr(addr)})
		}
	}
	return elements
}

// table keeps the kernel's policy table. While the program stays the same, it
// sends only elements and never looks at the chains.
type table struct {
	writer *nft.Writer
	// What was last written. With no program, the kernel's state is unknown.
	program  *policy.Program
	sets     []string
	elements policy.Elements
}

func newTable() *table { return &table{writer: nft.NewWriter(owned.PolicyTable)} }

// forget makes the next apply compare with the kernel.
func (t *table) forget() {
	t.writer.Forget()
	t.program = nil
}

// apply writes in one transaction, and reports whether it had to do more than update elements.
func (t *table) apply(program *policy.Program, elements policy.Elements) (rewritten bool, err error) {
	if program == t.program {
		err := t.update(elements)
		if err == nil {
			t.elements = elements
			return false, nil
		}
	}
	want, next := layout(program), contentsOf(program, elements)
	t.program, t.sets = nil, nil
	for i, set := range want.Sets {
		if !set.Interval {
			t.sets = append(t.sets, set.Name)
			want.Sets[i].Elements = next[set.Name]
		}
	}
	rewritten, err = t.writer.Apply(want)
	if err == nil {
		t.program, t.elements = program, elements
	}
	return rewritten, err
}

func (t *table) update(elements policy.Elements) error {
	last := contentsOf(t.program, t.elements.Without(elements))
	next := contentsOf(t.program, elements.Without(t.elements))
	var remove, add []nft.Member
	for _, set := range t.sets {
		if old, now := last[set], next[set]; !slices.Equal(old, now) {
			remove = appendMissing(remove, set, old, now)
			add = appendMissing(add, set, now, old)
		}
	}
	return t.writer.Update(remove, add)
}

func appendMissing(members []nft.Member, set string, from, in []nft.Element) []nft.Member {
	present := make(map[nft.Element]bool, len(in))
	for _, e := range in {
		present[e] = true
	}
	for _, e := range from {
		if !present[e] {
			members = append(members, nft.Member{Set: set, Element: e})
		}
	}
	return members
}

func (t *table) remove() (existed bool, err error) {
	t.forget()
	t.elements = policy.Elements{}
	return t.writer.Delete()
}
