package hostfw

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/hostfw/accept"
	"github.com/podway/podway/daemon/internal/feature/hostfw/ruleset"
	"github.com/podway/podway/daemon/internal/kernel/iptables"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// writeAccepts gives both chains the node's rules, and names those that it changed. A zero Node has none.
func (n *Node) writeAccepts() (changed []string, err error) {
	forward, forwardErr := accept.Apply(ruleset.ForwardChain, n.forwardAccepts)
	input, inputErr := accept.Apply(ruleset.InputChain, n.inputAccepts)
	return append(forward, input...), errors.Join(forwardErr, inputErr)
}

// inputAccepts opens the ports that kube-proxy opens in iptables mode.
func (n *Node) inputAccepts(nft.Family) accept.Rules {
	rules := accept.Rules{}
	for _, port := range n.HealthPorts {
		rules[fmt.Sprint("healthCheckNodePort ", port)] = iptables.ToPort(unix.IPPROTO_TCP, port)
	}
	return rules
}

// forwardAccepts returns what a family's FORWARD chain has to let through.
func (n *Node) forwardAccepts(f nft.Family) accept.Rules {
	rules := accept.Rules{}
	add := func(what string, matches ...nft.Rule) {
		rules[what] = nft.Join(matches...)
	}
	// What the proxy sends to an endpoint that is no pod is masqueraded. Its first packet has only the mark.
	if n.Proxies {
		add("new connections to Services", iptables.HasMark(owned.MarkMasquerade))
		add("connections to Services", iptables.InState(iptables.StateDNAT), iptables.InState(iptables.StateSNAT))
	}
	ranges := n.podRanges(f)
	if len(ranges) == 0 {
		return rules
	}
	add("from pods", nft.InName.Is(owned.PodLinkPrefix))
	add("to pods", nft.OutName.Is(owned.PodLinkPrefix))
	if name := n.Overlay.Name; name != "" {
		add("from "+name, nft.InName.Is(name+"\x00"))
		add("to "+name, nft.OutName.Is(name+"\x00"))
	}
	if n.Egress {
		add("from "+owned.EgressTunnel, nft.InName.Is(owned.EgressTunnel+"\x00"))
		add("to "+owned.EgressTunnel, nft.OutName.Is(owned.EgressTunnel+"\x00"))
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
