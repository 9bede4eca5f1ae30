package addresses

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/podway/podway/daemon/internal/publish"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// noticeLasts is how long something that happened once is reported.
const noticeLasts = 10 * time.Minute

// history is what the controller has seen of a Service while it has been the leader.
type history struct {
	// edited is when sharing last changed. If two Services can no longer share an address, the one that was edited
	// last loses it.
	sharing sharing
	edited  time.Time
	// given is the outcome of the last round, which saw version. shown says that the status has had those addresses.
	given   []netip.Addr
	version string
	shown   bool
	// overwritten says that another program has replaced given in this version's status.
	overwritten bool

	loss, rival notice
}

type notice struct {
	at      time.Time
	problem problem.Problem
}

// historiesOf brings each Service's history up to date, and leaves out those of Services that are gone.
func (l *ledger) historiesOf(all []*service, now time.Time) map[string]*history {
	histories := make(map[string]*history, len(all))
	for _, s := range all {
		h := l.histories[s.uid]
		switch {
		case h == nil:
			h = &history{sharing: s.sharing, edited: time.Unix(s.edited, 0)}
			if s.restored.counts(now) {
				h.given, h.shown = s.restored.addrs, true
				h.update(s, now)
			}
		case h.version != s.version:
			h.update(s, now)
		}
		h.version, histories[s.uid] = s.version, h
	}
	return histories
}

func (h *history) update(s *service, now time.Time) {
	if !h.sharing.equal(s.sharing) {
		h.sharing, h.edited = s.sharing, now
	}
	emptied := h.shown && len(s.has) == 0
	differs := len(h.given) > 0 && (s.hasOther || !sameAddresses(h.given, s.has))
	h.overwritten = differs && (s.otherWriter != "" || emptied)
	if !h.overwritten {
		return
	}
	writer := "another program"
	if s.otherWriter != "" {
		writer = fmt.Sprintf("the field manager %.80q", s.otherWriter)
	}
	h.rival = notice{now, problem.New(Rival, "%s overwrites the address %s in the status of Service %s, and Podway "+
		"puts it back; %s", writer, h.given[0], s.Ref, rivalRemedy(s.otherWriter))}
}

func rivalRemedy(manager string) string {
	const serviceLB = "turn off k3s's ServiceLB with --disable=servicelb on every server"
	if manager == "k3s" {
		return serviceLB
	}
	return "remove MetalLB's controller, or " + serviceLB + ", or give the Service the loadBalancerClass of the " +
		"load balancer that should serve it"
}

func (h *history) noteGiven(s *service, addrs []netip.Addr) {
	h.shown = h.shown && sameAddresses(addrs, h.given) || sameAddresses(addrs, s.has)
	h.given = addrs
}

func (h *history) warnings(s *service, now time.Time) (warnings []publish.Warning) {
	for _, n := range []notice{h.loss, h.rival} {
		if now.Sub(n.at) < noticeLasts {
			warnings = append(warnings, s.warning(n.problem))
		}
	}
	return warnings
}
