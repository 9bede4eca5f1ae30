package hostfw

import (
	"fmt"

	"github.com/podway/podway/daemon/internal/feature/hostfw/accept"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// accepts returns what a family's FORWARD chain has to let through.
func (n *Node) accepts(f nft.Family) accept.Rules {
	rules := accept.Rules{}
	add := func(what string, matches ...nft.Rule) {
		rules[what] = nft.Join(matches...)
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
	if n.Permissive {
		add("from "+owned.WireGuard, nft.InName.Is(owned.WireGuard+"\x00"))
		add("to "+owned.WireGuard, nft.OutName.Is(owned.WireGuard+"\x00"))
	}
	if n.Overlay.Name == owned.WireGuard {
		return rules
	}
	// A NodePort whose pod is on a direct peer.
	through := nft.Join(nft.InName.Is(n.Uplink.Name+"\x00"), nft.OutName.Is(n.Uplink.Name+"\x00"))
	for _, r := range ranges {
		add(fmt.Sprintf("from %s on %s", r, n.Uplink.Name), through, f.Source().Within(r))
		add(fmt.Sprintf("to %s on %s", r, n.Uplink.Name), through, f.Dest().Within(r))
	}
	return rules
}
