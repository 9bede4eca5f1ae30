package policy

import (
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// Elements fill a program's sets for one node. A set that no local pod's
// chain reads stays empty. Addresses are sorted and come once.
type Elements struct {
	// Isolated lists, by Direction, the local pods that a NetworkPolicy selects,
	// and Subjects those that a cluster policy does.
	Isolated, Subjects [2][]Isolated
	// Links are those of all local pods, sorted.
	Links []string
	Nodes NodeAddresses
	// Denials are the program's.
	Denials []Denial
	// PodRanges are set if a step matches unknown pods.
	PodRanges []netipx.IPRange
	Peers     map[ID][]netip.Addr
	Names     map[ID][]netip.AddrPort
	// Tunnels are the tunnel addresses that stand for a node's own address,
	// and BlockTunnels those among them whose node lies in a block. So a block
	// judges a node alike on the direct path and through the tunnel.
	Tunnels      []netip.Addr
	BlockTunnels map[ID][]netip.Addr
	// Openings come from DNS, so Fill leaves them to its caller.
	Openings map[Opening]bool

	view *View
}

// Isolated is a pod and the chains that select it.
type Isolated struct {
	Link   string
	Chains []*Chain
}

// Fill returns the elements for a node's view.
func (p *Program) Fill(v *View) Elements { return p.Refill(v, Elements{}) }

// Refill returns what Fill does, but sooner: it patches the sets of an earlier
// result, which may be another program's, where few addresses have changed.
func (p *Program) Refill(v *View, earlier Elements) Elements {
	e := Elements{
		Peers: map[ID][]netip.Addr{}, Names: map[ID][]netip.AddrPort{}, BlockTunnels: map[ID][]netip.Addr{}, view: v,
	}
	base := newBase(v, earlier)
	filled := map[*Chain]bool{}
	for _, local := range v.locals {
		e.Links = append(e.Links, local.Link)
		for _, d := range Directions {
			chains, isolated := p.chainsOf(local, d)
			var clusterChains []*Chain
			if v.Knows(local) {
				clusterChains = p.clusterChainsOf(v, local.Object, d)
			} else if p.denies[d] && (local.Pod.Name != "" || local.Object != nil) {
				chains, isolated = nil, true // any Deny might be meant for it
			}
			if len(clusterChains) > 0 {
				e.Subjects[d] = append(e.Subjects[d], Isolated{local.Link, clusterChains})
			}
			if isolated {
				e.Isolated[d] = append(e.Isolated[d], Isolated{local.Link, chains})
			}
			for _, chain := range slices.Concat(chains, clusterChains) {
				if !filled[chain] {
					filled[chain] = true
					p.fillChain(&e, base, chain)
				}
			}
		}
	}
	slices.Sort(e.Links)
	e.Nodes = v.nodeAddresses()
	p.fillDenials(&e, base)
	if len(e.BlockTunnels) > 0 {
		e.Tunnels = slices.SortedFunc(maps.Keys(v.aliases), netip.Addr.Compare)
	}
	return e
}

// chainsOf returns the chains that select a pod. While the API lacks the pod,
// any policy of its namespace might select it, and none is known to allow anything.
func (p *Program) chainsOf(local Local, d Direction) (chains []*Chain, isolated bool) {
	if local.Object == nil {
		return nil, slices.ContainsFunc(p.byNamespace[local.Pod.Namespace], func(c *Chain) bool {
			return c.Direction == d
		})
	}
	for _, chain := range p.byNamespace[local.Object.Namespace] {
		if chain.Direction == d && chain.pods.Matches(local.Object.Labels) {
			chains = append(chains, chain)
		}
	}
	return chains, len(chains) > 0
}

func (p *Program) fillChain(e *Elements, base base, chain *Chain) {
	for _, step := range chain.Steps {
		p.fillStep(e, base, chain.Direction, step)
	}
}

func (p *Program) fillStep(e *Elements, base base, d Direction, step Step) {
	if step.UnknownPods {
		e.PodRanges = base.view.podRanges()
	}
	if _, done := e.Peers[step.Peers]; step.Peers != "" && !done {
		e.Peers[step.Peers] = base.peers(step.Peers, p.Peers[step.Peers])
	}
	if _, done := e.BlockTunnels[step.Block]; step.Block != "" && d == Ingress && !done {
		e.BlockTunnels[step.Block] = base.tunnels(step.Block, p.Blocks[step.Block])
	}
	for _, id := range p.Ports[step.Ports].Names {
		if _, done := e.Names[id]; !done {
			e.Names[id] = base.names(id, p.Names[id])
		}
	}
}

// tunnelsIn returns the tunnel addresses of the nodes that lie in a block.
func (v *View) tunnelsIn(block []netipx.IPRange) (tunnels []netip.Addr) {
	for tunnel, addrs := range v.aliases {
		if slices.ContainsFunc(addrs, func(a netip.Addr) bool { return inRanges(block, a) }) {
			tunnels = append(tunnels, tunnel)
		}
	}
	slices.SortFunc(tunnels, netip.Addr.Compare)
	return tunnels
}

// resolve returns every destination that a named port stands for.
func (v *View) resolve(name Name) (targets []netip.AddrPort) {
	if name.Direction == Egress {
		for addr, pod := range v.owners {
			targets = appendTargets(targets, name.PortName, addr, pod)
		}
	} else {
		for _, local := range v.locals {
			for _, addr := range local.Addrs {
				targets = appendTargets(targets, name.PortName, addr, v.Owner(addr))
			}
		}
	}
	slices.SortFunc(targets, netip.AddrPort.Compare)
	return slices.Compact(targets)
}

func appendTargets(targets []netip.AddrPort, name PortName, addr netip.Addr, owner *Pod) []netip.AddrPort {
	if owner != nil {
		for _, port := range owner.Ports {
			if port.PortName == name {
				targets = append(targets, netip.AddrPortFrom(addr, port.Port))
			}
		}
	}
	return targets
}
