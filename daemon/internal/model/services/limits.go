package services

import (
	"fmt"
	"slices"
)

// The limits past which a Service is left out. They bound what one namespace can cost every node.
const (
	// MostEndpoints is for one Service in one family.
	MostEndpoints = 50_000
	// MostFrontends is for one Service: its ports times its addresses, of which the NodePort is one.
	MostFrontends = 20_000
	// MostPortsWithChains is for a Service that has session affinity or many endpoints.
	MostPortsWithChains = 1000
	// MostEntries is for one Service, and MostEntriesInNamespace for all Services of a namespace. See entries.
	MostEntries, MostEntriesInNamespace = 150_000, 500_000
)

// What an object costs the daemon and the kernel, in elements of a set.
const entriesPerFrontend, entriesPerChainOrSet = 3, 20

// entries returns an upper estimate of what the Service puts in the kernel, or the limit that it breaks.
// It builds no route, and gives the same answer on every node.
func (s *Service) entries() (entries int, broken string) {
	if s.OtherProxy {
		return len(s.ClusterIPs), ""
	}
	frontends := 0
	for _, clusterIP := range s.ClusterIPs {
		v6, endpoints := clusterIP.Is6(), 0
		for _, slice := range s.Slices {
			endpoints += slice.count(v6)
		}
		if endpoints > MostEndpoints {
			return 0, fmt.Sprintf("it has more than %d endpoints in one family, which is the limit; "+
				"split it into several Services", MostEndpoints)
		}
		frontends += len(s.Ports) * s.frontendsPerPort(v6)
		ports := s.members(v6)
		withLists := needsLists(ports, s.frontendsPerPort(v6))
		if len(ports) > MostPortsWithChains && (withLists || s.Affinity > 0) {
			return 0, fmt.Sprintf("it has more than %d ports, which is the limit with session affinity or many "+
				"endpoints; split it into several Services", MostPortsWithChains)
		}
		entries += s.endpointEntries(ports, s.frontendsPerPort(v6), withLists)
		entries += endpoints // each may be in the set for hairpins
	}
	if frontends > MostFrontends {
		return 0, fmt.Sprintf("its ports times its addresses are %d, and the limit is %d; "+
			"split it into several Services", frontends, MostFrontends)
	}
	entries += frontends * entriesPerFrontend
	if len(s.SourceRanges) > 0 {
		entries += len(s.Ingress) * (2*len(s.SourceRanges) + 2*entriesPerChainOrSet)
	}
	if entries > MostEntries {
		return 0, fmt.Sprintf("its ports, addresses, source ranges and endpoints need more than %d entries in the "+
			"kernel, which is the limit; split it into several Services", MostEntries)
	}
	return entries, ""
}

func (s *Service) endpointEntries(ports []portMembers, frontendsPerPort int, withLists bool) (entries int) {
	listed := map[string]bool{}
	for _, m := range ports {
		if withLists || s.Affinity > 0 {
			entries += entriesPerChainOrSet
		}
		if s.Affinity > 0 {
			targetPorts := len(slices.Compact(slices.Sorted(slices.Values(m.numbers))))
			entries += (1 + targetPorts) * entriesPerChainOrSet
		}
		if !withLists {
			entries += m.count * frontendsPerPort
		} else if !listed[m.key] {
			listed[m.key] = true
			entries += entriesPerChainOrSet + m.count
		}
	}
	if s.ExternalLocal || s.InternalLocal { // this node's endpoints are written a second time
		entries *= 2
	}
	return entries
}

// frontendsPerPort counts the ClusterIP, a NodePort and the external addresses of one family.
func (s *Service) frontendsPerPort(v6 bool) int {
	count := 1
	if s.Type == NodePort || s.Type == LoadBalancer {
		count++
	}
	for _, ingress := range s.Ingress {
		if ingress.Addr.Is6() == v6 {
			count++
		}
	}
	for _, addr := range s.ExternalIPs {
		if addr.Is6() == v6 {
			count++
		}
	}
	return count
}

func namespaceFull(namespace string) string {
	return fmt.Sprintf("the Services of namespace %s need more than %d entries in the kernel, which is the limit, "+
		"and the older ones come first; move some to another namespace", namespace, MostEntriesInNamespace)
}
