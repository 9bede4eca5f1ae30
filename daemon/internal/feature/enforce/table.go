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

func contentsOf(used inUse, e policy.Elements, answers lateAnswers) contents {
	c := contents{}
	add := func(set string, element nft.Element) { c[set] = append(c[set], element) }
	for _, link := range e.Links {
		add(selfSet, nft.Element{Key: nft.Concat(nft.Name(link), nft.Name(link))})
	}
	c.addNodeAddresses(e.Nodes)
	for _, d := range policy.Directions {
		for _, pod := range slices.Concat(e.Isolated[d], e.Subjects[d]) {
			add(deniedSet(d), nft.Element{Key: nft.Name(pod.Link)})
		}
		for _, pod := range e.Subjects[d] {
			link := nft.Element{Key: nft.Name(pod.Link)}
			add(subjectsSet(d), link)
			for _, chain := range pod.Chains {
				add(selectedSet(chain), link)
			}
		}
		for _, pod := range e.Isolated[d] {
			link := nft.Name(pod.Link)
			add(isolatedSet(d), nft.Element{Key: link})
			for n, chain := range pod.Chains {
				add(slotMap(d, n), nft.Element{
					Key: link, Verdict: expr.Verdict{Kind: expr.VerdictJump, Chain: policyChain(chain)},
				})
			}
			if n := len(pod.Chains); n < used.depth[d] {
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
			add(namedSet(id, nft.FamilyOf(t.Addr())), nft.Element{Key: addrAndPort(t)})
		}
	}
	for o := range e.Openings {
		member := openingMember(o)
		add(member.Set, member.Element)
	}
	for a := range answers {
		add(lateSet(nft.FamilyOf(a.client)), nft.Element{Key: nft.Concat(
			nft.Addr(a.server.Addr()), nft.Addr(a.client), nft.Proto(a.protocol), nft.Port(a.server.Port()),
		)})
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

// table keeps the kernel's policy table and its copy. While the policies in use
// stay the same, it sends only elements and never looks at the chains.
type table struct {
	writer *nft.Writer
	// copy has no writer in a dry run.
	copy   tableCopy
	dryRun bool
	// tunnelPort is the UDP port of the VXLAN tunnel.
	tunnelPort uint16
	// logErr is why the rules log nothing.
	logErr error
	// known says that the kernel has what the other fields describe.
	known    bool
	inUse    inUse
	sets     []string
	elements policy.Elements
	answers  lateAnswers
}

func newTable(tunnelPort uint16) *table {
	return &table{
		tunnelPort: tunnelPort,
		writer:     nft.NewWriter(owned.PolicyTable),
		copy:       tableCopy{writer: nft.NewOwnedWriter(owned.PolicyCopyTable)},
	}
}

// forget makes the next apply compare with the kernel.
func (t *table) forget() {
	t.writer.Forget()
	t.known = false
}

// apply writes each table in one transaction, and reports whether it had to do more than update elements.
func (t *table) apply(program *policy.Program, elements policy.Elements, answers lateAnswers) (bool, error) {
	used := inUseBy(elements)
	if t.known && used.sameRules(t.inUse) {
		err := t.update(elements, answers)
		if err == nil {
			t.inUse, t.elements, t.answers = used, elements, answers
			return false, nil
		}
	}
	next := contentsOf(used, elements, answers)
	t.known = false
	rewritten, err := t.write(builder{program: program, used: used, dryRun: t.dryRun}, next)
	t.logErr = err
	if err != nil && !t.dryRun { // a kernel that cannot log must enforce all the same
		rewritten, err = t.write(builder{program: program, used: used, quiet: true}, next)
	}
	if err != nil {
		t.logErr = nil
		return false, err
	}
	t.known, t.inUse, t.elements, t.answers = true, used, elements, answers
	return rewritten, nil
}

func (t *table) write(b builder, next contents) (bool, error) {
	b.tunnelPort = t.tunnelPort
	want := b.layout()
	t.sets = nil
	for i, set := range want.Sets {
		if !set.Interval && !set.Dynamic {
			t.sets = append(t.sets, set.Name)
			want.Sets[i].Elements = next[set.Name]
		}
	}
	rewritten, err := t.writer.Apply(want)
	if err != nil {
		return false, err
	}
	t.copy.apply(want)
	return rewritten, nil
}

func (t *table) update(elements policy.Elements, answers lateAnswers) error {
	last := contentsOf(t.inUse, t.elements.Without(elements), t.answers)
	next := contentsOf(t.inUse, elements.Without(t.elements), answers)
	var remove, add []nft.Member
	for _, set := range t.sets {
		if old, now := last[set], next[set]; !slices.Equal(old, now) {
			remove = appendMissing(remove, set, old, now)
			add = appendMissing(add, set, now, old)
		}
	}
	if err := t.writer.Update(remove, add); err != nil {
		return err
	}
	t.copy.update(remove, add)
	return nil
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
	t.inUse, t.elements, t.answers, t.logErr = inUse{}, policy.Elements{}, nil, nil
	t.copy.remove()
	return t.writer.Delete()
}
