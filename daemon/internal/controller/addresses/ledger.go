package addresses

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// ledger decides which addresses each Service gets. It touches nothing.
type ledger struct {
	// promised holds, by UID, addresses that were written to a version of a Service, until the watch
	// shows a later one. A write that failed may still have happened, so a failure does not free them.
	promised map[string]promise
	// histories are by UID too.
	histories map[string]*history
}

type promise struct {
	version string
	addrs   []netip.Addr
}

// change is the addresses to write to one Service's status.
type change struct {
	service *service
	addrs   []netip.Addr
	// restores says that a rival has overwritten the status.
	restores bool
}

// round is one decision about all Services.
type round struct {
	pool pool
	// holders are those that end this round with an address, and shown those whose status has it or may have.
	holders, shown map[netip.Addr][]*service
	// wanted are the addresses that some Service asks for by name.
	wanted    map[netip.Addr]bool
	given     map[*service][]netip.Addr
	warnings  []publish.Warning
	histories map[string]*history
	// firstWithKey is the oldest Service that has an address, for each sharing key.
	firstWithKey map[string]*service
	now          time.Time
}

// plan lets Services keep what they have, then grants wishes, and then serves the rest, the oldest first.
func (l *ledger) plan(all []*service, p pool, now time.Time) (changes []change, warnings []publish.Warning) {
	slices.SortFunc(all, func(a, b *service) int { return cmp.Or(cmp.Compare(a.created, b.created), a.Compare(b.Ref)) })
	r := &round{
		pool: p, holders: map[netip.Addr][]*service{}, shown: map[netip.Addr][]*service{},
		wanted: map[netip.Addr]bool{}, given: map[*service][]netip.Addr{}, warnings: slices.Clone(p.overlaps),
		firstWithKey: map[string]*service{}, now: now,
	}
	ours := slices.DeleteFunc(slices.Clone(all), func(s *service) bool { return s.foreign })
	r.histories = l.historiesOf(ours, now)
	pending := map[string]promise{}
	for _, s := range all {
		if promised := l.promised[s.uid]; promised.version == s.version {
			pending[s.uid] = promised
		}
		for _, a := range slices.Concat(s.has, pending[s.uid].addrs) {
			r.shown[a] = append(r.shown[a], s)
		}
	}
	byLastEdit := slices.Clone(ours)
	slices.SortStableFunc(byLastEdit, func(a, b *service) int {
		return r.histories[a.uid].edited.Compare(r.histories[b.uid].edited)
	})
	// What a rival has written to a status counts only after what this controller had given.
	for _, s := range byLastEdit {
		if h := r.histories[s.uid]; h.overwritten {
			r.keep(s, h.given)
		}
	}
	for _, s := range byLastEdit {
		r.keep(s, slices.Concat(s.has, pending[s.uid].addrs))
	}
	for _, s := range ours {
		r.grantWishes(s)
	}
	for _, s := range ours {
		addrs, h := r.complete(s), r.histories[s.uid]
		r.warnOfOtherNamespace(s, addrs)
		r.warnings = append(r.warnings, h.warnings(s, now)...)
		h.noteGiven(s, addrs)
		if s.hasOther || !sameAddresses(addrs, s.has) {
			changes = append(changes, change{s, addrs, h.overwritten})
			earlier := pending[s.uid].addrs
			fresh := slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool {
				return slices.Contains(earlier, a)
			})
			pending[s.uid] = promise{s.version, slices.Concat(earlier, fresh)}
		}
	}
	l.promised, l.histories = pending, r.histories
	return changes, r.warnings
}

func sameAddresses(a, b []netip.Addr) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, notIn(b))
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

// obstacle returns a Service among some that cannot share with s, and why.
func obstacle(s *service, others []*service) (*service, string) {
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
		if !r.pool.usable.Contains(a) || !r.lacks(s, a.Is6()) {
			continue
		}
		if other, why := obstacle(s, r.holders[a]); other != nil {
			r.histories[s.uid].loss = notice{r.now, problem.New(Refused,
				"Service %s has lost %s, which it can no longer share with Service %s: %s", s.Ref, a, other.Ref, why)}
		} else {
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
		other, why := obstacle(s, slices.Concat(r.holders[a], r.shown[a]))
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
			if s.pool != "" {
				r.warn(s, Refused, "Service %s asks for the address pool %.80q, and Podway has no pools, so it gets "+
					"no address from --load-balancer-cidr %s; name the address with the annotation %s, or remove "+
					"the annotation %s", s.Ref, s.pool, r.pool.ranges, wantKeys[0], poolKeys[0])
			} else if a, found := r.find(s, v6); found {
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
			if other, _ := obstacle(s, slices.Concat(r.holders[a], r.shown[a])); other == nil && a.Is6() == v6 {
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

// warnOfOtherNamespace tells a Service why its sharing key has not given it another Service's address.
func (r *round) warnOfOtherNamespace(s *service, addrs []netip.Addr) {
	if s.shareKey == "" || len(addrs) == 0 {
		return
	}
	first := r.firstWithKey[s.shareKey]
	if first == nil {
		r.firstWithKey[s.shareKey] = s
	} else if len(s.wants) == 0 && len(r.holders[addrs[0]]) == 1 && s.localAcrossNamespaces(first) {
		r.warn(s, Refused, "Service %s has the sharing key of Service %s, but gets %s and not %s: %s", s.Ref,
			first.Ref, addrs[0], r.given[first][0], s.whyNotShare(first))
	}
}

func (r *round) warn(s *service, kind problem.Kind, format string, args ...any) {
	r.warnings = append(r.warnings, s.warning(problem.New(kind, format, args...)))
}

func (s *service) warning(p problem.Problem) publish.Warning {
	return publish.Warning{Subject: publish.ServiceSubject(s.Namespace, s.Name, s.uid), Problem: p}
}
