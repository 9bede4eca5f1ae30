package services

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// mostWarnings is for one Service and one kind of problem.
const mostWarnings = 8

// warnings are the Events on Services. They are the same on all nodes, which so share one Event.
func (p *proxy) warnings() (warnings []publish.Warning) {
	var conflicts []model.Conflict
	var faults []model.Fault
	p.read(func(routes *model.Proxy) { conflicts, faults = routes.Conflicts(), routes.Faults() })

	type topic struct {
		service model.Ref
		kind    problem.Kind
	}
	warned := map[topic][]netip.Addr{}
	// warn makes one warning for an address, however many of its ports have the problem.
	warn := func(s *model.Service, kind problem.Kind, addr netip.Addr, format string, args ...any) {
		about := topic{s.Ref, kind}
		if len(warned[about]) < mostWarnings && !slices.Contains(warned[about], addr) {
			warned[about] = append(warned[about], addr)
			warnings = append(warnings, publish.Warning{
				Subject: publish.ServiceSubject(s.Namespace, s.Name, s.UID),
				Problem: problem.New(kind, format, args...),
			})
		}
	}
	slices.SortFunc(conflicts, func(a, b model.Conflict) int {
		return cmp.Or(a.Loser.Addr.Compare(b.Loser.Addr), cmp.Compare(a.Loser.Index, b.Loser.Index))
	})
	for _, c := range conflicts {
		warn(c.Loser.Service, AddressTaken, c.Loser.Addr, "%s leads to the Service %s, which has it as its %s; give "+
			"this Service another address or port", c.Loser.Frontend, c.Winner.Service, c.Winner.Kind)
	}
	for _, fault := range faults {
		if fault.LeftOut != "" {
			warn(fault.Service, LeftOut, netip.Addr{}, "the Service %s is not served: %s", fault.Service, fault.LeftOut)
		}
		for _, r := range fault.Refused {
			warn(fault.Service, AddressRefused, r.Addr, "the address %s is not served on port %d/%s: %s; give this "+
				"Service another address or port", r.Addr, r.Port, r.Protocol, r.Refusal)
		}
		for _, e := range fault.Ignored[:min(len(fault.Ignored), mostWarnings)] {
			warn(fault.Service, EndpointIgnored, e.Addr, "the endpoint %s gets no connections: %s; remove it from "+
				"its EndpointSlice", e.Addr, e.Reason)
		}
	}
	return warnings
}

// leftOutProblems returns the node's one problem about Services that are left out, if there are any.
func leftOutProblems(leftOut map[model.Ref]string) []problem.Problem {
	if len(leftOut) == 0 {
		return nil
	}
	first, others := slices.MinFunc(slices.Collect(maps.Keys(leftOut)), model.Ref.Compare), ""
	if len(leftOut) > 1 {
		others = fmt.Sprintf(". \"podwayctl services\" shows all %d that are left out", len(leftOut))
	}
	return []problem.Problem{problem.New(LeftOut, "the Service %s is not served: %s%s", first, leftOut[first], others)}
}
