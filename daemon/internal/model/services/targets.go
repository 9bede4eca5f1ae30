package services

import (
	"fmt"
	"net/netip"
)

// target is where connections go under one traffic policy. It is empty if no endpoint is usable.
type target struct {
	endpoints []netip.AddrPort
	choice    *Choice
}

// portTargets is where one node sends the connections to one port in one family.
type portTargets struct {
	cluster, local target
	// backed says that the port has a usable endpoint somewhere.
	backed bool
}

// targets returns those of each port. Ports that the same slices serve cost as much as one.
func (s *Service) targets(node Node, v6, forProxy bool) []portTargets {
	ports := s.members(v6)
	withLists := forProxy && needsLists(ports, s.frontendsPerPort(v6))
	type lists struct{ cluster, local List }
	byKey, all := map[string]*lists{}, make([]portTargets, len(ports))
	for i, members := range ports {
		identity := func(what string) string {
			return s.id(fmt.Sprintf("%s %t %q %s", what, v6, s.Ports[i].Name, s.Ports[i].Protocol))
		}
		shared := byKey[members.key]
		if shared == nil {
			backends, hasPorts := members.backends(v6), members.targetPort == 0
			shared = &lists{cluster: List{Endpoints: choose(backends, node), HasPorts: hasPorts}}
			if s.ExternalLocal || s.InternalLocal {
				shared.local = List{Endpoints: chooseLocal(backends, node), HasPorts: hasPorts}
			}
			byKey[members.key] = shared
		}
		targetOf := func(list *List, policy string) target {
			var t target
			if len(list.Endpoints) == 0 {
				return t
			}
			if !withLists {
				t.endpoints = withPort(list.Endpoints, members.targetPort)
			} else if list.ID == "" { // a list is named after the first port that uses it
				list.ID = identity(fmt.Sprint("list ", policy, list.HasPorts))
			}
			if withLists || forProxy && s.Affinity > 0 {
				t.choice = &Choice{ID: identity(policy), List: list, TargetPort: members.targetPort}
			}
			return t
		}
		all[i] = portTargets{
			cluster: targetOf(&shared.cluster, "Cluster"), local: targetOf(&shared.local, "Local"),
			backed: len(shared.cluster.Endpoints) > 0,
		}
	}
	return all
}
