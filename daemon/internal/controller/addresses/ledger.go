package addresses

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// ledger decides which addresses each Service gets. It touches nothing.
type ledger struct {
	// promised holds, by UID, addresses that were written to a version of a Service, until the watch
	// shows a later one. A write that failed may still have happened, so a failure does not free them.
	promised map[string]promise
}

type promise struct {
	version string
	addrs   []netip.Addr
}

// change is the addresses to write to one Service's status.
type change struct {
	service *service
	addrs   []netip.Addr
}

// round is one decision about all Services.
type round struct {
	pool pool
	// holders are those that end this round with an address, and shown those whose status has it or may have.
	holders, shown map[netip.Addr][]*service
	// wanted are the addresses that some Service asks for by name.
	wanted   map[netip.Addr]bool
	given    map[*service][]netip.Addr
	warnings []kube.Warning
}

// plan lets Services keep what they have, then grants wishes, and then serves the rest, the oldest first each time.
func (l *ledger) plan(all []*service, p pool) (changes []change, warnings []kube.Warning) {
	slices.SortFunc(all, func(a, b *service) int { return cmp.Or(cmp.Compare(a.created, b.created), a.Compare(b.Ref)) })
	r := &round{
		pool: p, holders: map[netip.Addr][]*service{}, shown: map[netip.Addr][]*service{},
		wanted: map[netip.Addr]bool{}, given: map[*service][]netip.Addr{}, warnings: slices.Clone(p.overlaps),
	}
	pending := map[string]promise{}
	for _, s := range all {
		if promised := l.promised[s.uid]; promised.version == s.version {
			pending[s.uid] = promised
		}
		for _, a := range slices.Concat(s.has, pending[s.uid].addrs) {
			r.shown[a] = append(r.shown[a], s)
		}
	}
	ours := slices.DeleteFunc(slices.Clone(all), func(s *service) bool { return s.foreign })
	for _, s := range ours {
		r.keep(s, slices.Concat(s.has, pending[s.uid].addrs))
	}
	for _, s := range ours {
		r.grantWishes(s)
	}
	for _, s := range ours {
		addrs := r.complete(s)
		if s.hasOther || len(addrs) != len(s.has) || slices.ContainsFunc(addrs, notIn(s.has)) {
			changes = append(changes, change{s, addrs})
			earlier := pending[s.uid].addrs
			fresh := slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool {
				return slices.Contains(earlier, a)
			})
			pending[s.uid] = promise{s.version, slices.Concat(earlier, fresh)}
		}
	}
	l.promised = pending
	return changes, r.warnings
}

func notIn(addrs []netip.Addr) func(netip.Addr) bool {
	return func(a netip.Addr) bool { return !slices.Contains(addrs, a) }
}

func (r *round) give(s *service, a netip.Addr) {
	others := slices.DeleteFunc(r.given[s], func(old netip.Addr) bool { return old.Is6() == a.Is6() })
	r.given[s] = append(others, a)
	r.holders[a] = append(r.holders[a], s)
}

func (r *round) lacks(s *service, v6 bool) bool {
	return slices.Contains(s.families, v6) && !cluster.OfFamily(r.given[s], v6).IsValid()
}

// rival returns a Service among some that cannot share with s, and why.
func rival(s *service, others []*service) (*service, string) {
	for _, other := range others {
		if why := s.whyNotShare(other); other != s && why != "" {
			return other, why
		}
	}
	return nil, ""
}

func (r *round) keep(s *service, addrs []netip.Addr) {
	for _, a := range s.wants {
		r.wanted[a] = true
	}
	for _, a := range addrs {
		if other, _ := rival(s, r.holders[a]); other == nil && r.pool.usable.Contains(a) && r.lacks(s, a.Is6()) {
			r.give(s, a)
		}
	}
}

// grantWishes leaves a Service the address that it has, if it cannot have the one that it asks for.
func (r *round) grantWishes(s *service) {
	if s.badWish != nil {
		r.warn(s, Refused, "Service %s asks for an address that cannot be read, in %v", s.Ref, s.badWish)
	}
	for _, a := range s.wants {
		other, why := rival(s, slices.Concat(r.holders[a], r.shown[a]))
		switch {
		case slices.Contains(r.given[s], a):
		case !r.pool.ranges.Contains(a):
			r.warn(s, Refused, "Service %s asks for %s, which is outside --load-balancer-cidr %s",
				s.Ref, a, r.pool.ranges)
		case !r.pool.usable.Contains(a):
			r.warn(s, Refused, "Service %s asks for %s, which the LAN, a node, pods or ClusterIPs need", s.Ref, a)
		case other != nil:
			r.warn(s, Refused, "Service %s asks for %s, which Service %s has, and %s", s.Ref, a, other.Ref, why)
		default:
			r.give(s, a)
		}
	}
}

// complete gives an address of each family for which there is no wish, and returns all in the families' order.
func (r *round) complete(s *service) (addrs []netip.Addr) {
	var missing []string
	for _, v6 := range s.families {
		if r.lacks(s, v6) && s.badWish == nil && !cluster.OfFamily(s.wants, v6).IsValid() {
			if a, found := r.find(s, v6); found {
				r.give(s, a)
			} else {
				missing = append(missing, map[bool]string{false: "IPv4", true: "IPv6"}[v6])
			}
		}
		if a := cluster.OfFamily(r.given[s], v6); a.IsValid() {
			addrs = append(addrs, a)
		}
	}
	if len(missing) > 0 && (!s.secondOptional || len(addrs) == 0) {
		r.warn(s, Full, "Service %s gets no %s address, as none is free in --load-balancer-cidr %s; add a range, "+
			"or let Services share one with %s", s.Ref, missing[0], r.pool.ranges, shareKeys[0])
	}
	return addrs
}

// find prefers an address that the Service can share.
func (r *round) find(s *service, v6 bool) (netip.Addr, bool) {
	if s.shareKey != "" {
		for _, a := range slices.SortedFunc(maps.Keys(r.holders), netip.Addr.Compare) {
			if other, _ := rival(s, slices.Concat(r.holders[a], r.shown[a])); other == nil && a.Is6() == v6 {
				return a, true
			}
		}
	}
	for a := range r.pool.offers(v6) {
		if len(r.holders[a])+len(r.shown[a]) == 0 && !r.wanted[a] {
			return a, true
		}
	}
	return netip.Addr{}, false
}

func (r *round) warn(s *service, kind problem.Kind, format string, args ...any) {
	subject := kube.Subject{APIVersion: "v1", Kind: "Service", Namespace: s.Namespace, Name: s.Name, UID: s.uid}
	r.warnings = append(r.warnings, kube.Warning{Subject: subject, Problem: problem.New(kind, format, args...)})
}
