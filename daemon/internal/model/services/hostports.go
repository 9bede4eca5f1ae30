package services

import (
	"net/netip"
	"slices"
)

// HostPort is a port that a pod has on its node.
type HostPort struct {
	Node string
	// Addr is invalid for a port on all of the node's addresses.
	Frontend
}

// HostPorts names the pod of each hostPort in the cluster.
type HostPorts map[HostPort]Ref

func (h HostPorts) find(node string, f Frontend) (pod Ref, found bool) {
	if pod, found = h[HostPort{node, f}]; found {
		return pod, true
	}
	f.Addr = netip.Addr{}
	pod, found = h[HostPort{node, f}]
	return pod, found
}

// NeedsHostPorts reports whether some externalIP is a node's address, and so could capture a hostPort.
func (p *Proxy) NeedsHostPorts() bool {
	for ref := range p.external {
		if slices.ContainsFunc(p.Service(ref).ExternalIPs, p.guard.IsNode) {
			return true
		}
	}
	return false
}

// SetHostPorts is like SetSurroundings.
func (p *Proxy) SetHostPorts(ports HostPorts) (affected []*Service) {
	p.guard.hostPorts = ports
	for ref := range p.external {
		if e := p.entries[ref]; p.refusalsChanged(e) {
			affected = append(affected, e.given)
		}
	}
	return affected
}
