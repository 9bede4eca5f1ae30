package hostfw

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

const (
	filterTable  = "filter"
	forwardChain = "FORWARD"
	// A rule is known by its comment, which is all that survives iptables-restore unchanged.
	commentPrefix = "podway: "
)

// accepts returns a family's rules by their comments. They use only what
// iptables can translate back.
func (n *Node) accepts(f nft.Family) map[string]nft.Rule {
	rules := map[string]nft.Rule{}
	add := func(what string, matches ...nft.Rule) {
		rules[commentPrefix+what] = nft.Join(nft.Join(matches...), nft.Rule{&expr.Counter{}}, nft.Accept())
	}
	ranges := n.podRanges(f)
	if len(ranges) == 0 {
		return nil
	}
	add("from pods", nft.InName.Is(owned.PodLinkPrefix))
	add("to pods", nft.OutName.Is(owned.PodLinkPrefix))
	if name := n.Overlay.Name; name != "" {
		add("from "+name, nft.InName.Is(name+"\x00"))
		add("to "+name, nft.OutName.Is(name+"\x00"))
	}
	if n.Overlay.Name == owned.WireGuard {
		return rules
	}
	// A NodePort whose pod is on a direct peer.
	through := nft.Join(nft.InName.Is(n.Underlay.Name+"\x00"), nft.OutName.Is(n.Underlay.Name+"\x00"))
	for _, r := range ranges {
		add(fmt.Sprintf("from %s on %s", r, n.Underlay.Name), through, f.Source().Within(r))
		add(fmt.Sprintf("to %s on %s", r, n.Underlay.Name), through, f.Dest().Within(r))
	}
	return rules
}

func applyAccepts(n *Node) (changed []string, err error) {
	k, err := dial()
	if err != nil {
		return nil, err
	}
	defer k.close()
	for _, f := range nft.Families {
		name := "FORWARD chain of " + iptables(f)
		wrote, applyErr := k.applyAccepts(f, n.accepts(f))
		if errors.Is(applyErr, unix.ENOENT) { // flushed meanwhile
			wrote, applyErr = k.applyAccepts(f, n.accepts(f))
		}
		if applyErr != nil {
			err = errors.Join(err, fmt.Errorf("updating the accept rules for pods in the %s: %w", name, applyErr))
		} else if wrote {
			changed = append(changed, name)
		}
	}
	return changed, err
}

func (k *kernel) applyAccepts(f nft.Family, missing map[string]nft.Rule) (wrote bool, err error) {
	t := tableID{uint8(f), filterTable}
	base, err := k.baseChain(t, forwardChain)
	if err != nil || base == nil {
		return false, err
	}
	if !base.takesAccepts() {
		missing = nil
	}
	rules, err := k.rules(t, forwardChain)
	if err != nil {
		return false, err
	}
	conn, err := nftables.New()
	if err != nil {
		return false, err
	}
	table := &nftables.Table{Family: nftables.TableFamily(f), Name: filterTable}
	chain := &nftables.Chain{Table: table, Name: forwardChain}
	for _, r := range rules {
		if text := comment(r); missing[text] != nil {
			delete(missing, text)
		} else if strings.HasPrefix(text, commentPrefix) {
			wrote = true
			if err := conn.DelRule(&nftables.Rule{
				Table: table, Chain: chain, Handle: bigUint64(r.Get(unix.NFTA_RULE_HANDLE)),
			}); err != nil {
				return false, err
			}
		}
	}
	for _, text := range slices.Sorted(maps.Keys(missing)) {
		wrote = true
		conn.AddRule(&nftables.Rule{
			Table: table, Chain: chain, Exprs: missing[text],
			UserData: userdata.AppendString(nil, userdata.TypeComment, text),
		})
	}
	return wrote, conn.Flush()
}

func (b *baseChain) takesAccepts() bool {
	return !b.legacy && b.isIptables() && b.table.name == filterTable && b.hook == forward && b.policyDrops
}

// comment finds a rule's comment in either of the places that iptables uses.
func comment(rule nlsock.Attributes) string {
	for name, a := range expressions(rule) {
		if name == "match" && a.Get(unix.NFTA_MATCH_NAME).Text() == "comment" {
			return cString(a.Get(unix.NFTA_MATCH_INFO))
		}
	}
	text, _ := userdata.GetString(rule.Get(unix.NFTA_RULE_USERDATA), userdata.TypeComment)
	return text
}
