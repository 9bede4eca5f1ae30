package flows

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

// judge says which policies are behind what the kernel has counted. It believes the node's own log of
// drops first. That log is rate-limited and knows nothing of the server's node, so it then asks the
// isolations and policies that were in force. setRules is safe for concurrent use.
type judge struct {
	mu sync.Mutex
	// versions has the last few, the oldest first. Rules are nil while no policy exists.
	versions []version

	logged map[loggedFlow]*status.Drop
	// isolated is nil while no pod of the node is.
	isolated *feature.Isolated
}

type version struct {
	since time.Time
	rules *policy.InForce
}

type loggedFlow struct {
	from, to netip.Addr
	protocol string
	port     uint16
	dryRun   bool
}

func (j *judge) setRules(rules *policy.InForce, now time.Time) {
	const most = 8
	j.mu.Lock()
	defer j.mu.Unlock()
	j.versions = append(j.versions, version{now, rules})
	if len(j.versions) > most {
		j.versions = slices.Delete(j.versions, 0, 1)
	}
}

// begin prepares for the entries since a time, with the drops that were logged since then.
func (j *judge) begin(since time.Time, drops []status.Drop, isolated *feature.Isolated) {
	j.logged, j.isolated = map[loggedFlow]*status.Drop{}, isolated
	for i, d := range drops {
		j.logged[loggedFlow{d.From.Address, d.To.Address, d.Protocol, d.Port, d.DryRun}] = &drops[i]
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(j.versions) > 1 && j.versions[1].since.Before(since) {
		j.versions = slices.Delete(j.versions, 0, 1)
	}
}

func (j *judge) rulesAt(at time.Time) (rules *policy.InForce) {
	const lag = 10 * time.Millisecond // rules hold in the kernel a moment before they are announced
	j.mu.Lock()
	defer j.mu.Unlock()
	for i, v := range j.versions {
		if i == 0 || v.since.Before(at.Add(lag)) {
			rules = v.rules
		}
	}
	return rules
}

// verdict adds the verdict and its cause to an entry's identity.
func (j *judge) verdict(e entry, id status.Identity) status.Identity {
	flow := policy.Flow{Src: cmp.Or(id.Via, id.From.Address), Dst: id.To.Address, Protocol: e.protocol, Port: id.Port}
	if e.outcome == silent {
		if cause, denied := j.denial(e, flow, id, false); denied {
			id.Verdict, id.Cause = status.Denied, cause
			return id
		}
	}
	if cause, denied := j.denial(e, flow, id, true); denied {
		id.Verdict, id.Cause = status.DryRun, cause
		return id
	}
	id.Verdict = [...]status.Verdict{
		answered: status.Allowed, refused: status.Refused, silent: status.Unanswered,
	}[e.outcome]
	rules := j.rulesAt(e.First)
	if rules == nil {
		return id
	}
	for _, d := range alongTheWay {
		decision := rules.Enforced.Decide(rules.View, d, flow)
		if decision.Reason == policy.ByRule || decision.Reason == policy.Accepted {
			id.AllowedBy = append(id.AllowedBy, strings.TrimPrefix(decision.String(), "allowed by "))
		}
	}
	return id
}

// alongTheWay is the order in which a connection meets policies.
var alongTheWay = []policy.Direction{policy.Egress, policy.Ingress}

// denial finds the enforced policy that denies an entry, or with dryRun the one that would.
func (j *judge) denial(e entry, flow policy.Flow, id status.Identity, dryRun bool) (cause status.Cause, denied bool) {
	drop := j.logged[loggedFlow{id.From.Address, id.To.Address, id.Protocol, id.Port, dryRun}]
	if drop != nil && drop.Time.After(e.First) && drop.First.Before(e.Time.Add(time.Second)) {
		return drop.Cause(), true
	}
	if j.isolated != nil && !dryRun {
		if since, isCutOff := j.isolated.Since[id.To.Pod]; isCutOff && e.Time.After(since) {
			return status.Cause{Direction: policy.Ingress.String(), Isolated: true}, true
		}
	}
	for _, rules := range slices.Compact([]*policy.InForce{j.rulesAt(e.First), j.rulesAt(e.Time)}) {
		if rules == nil || dryRun && rules.DryRun == nil {
			continue
		}
		program := rules.Enforced
		if dryRun {
			program = rules.DryRun
		}
		for _, d := range alongTheWay {
			decision := program.Decide(rules.View, d, flow)
			mayBeOpenByName := d == policy.Egress && id.To.Name != "" // only the log knows
			if decision.Allowed() || mayBeOpenByName {
				continue
			}
			// A connection that is older than an enforced policy passes, and that is no dry run.
			if dryRun && !rules.Enforced.Decide(rules.View, d, flow).Allowed() {
				continue
			}
			return causeOf(decision), true
		}
	}
	return cause, false
}

func causeOf(decision policy.Decision) status.Cause {
	cause := status.Cause{Direction: decision.Direction.String()}
	if decision.Reason == policy.Denied {
		cause.DeniedBy = decision.Rule.Describe(decision.Direction)
	}
	for _, ref := range decision.Selecting {
		cause.IsolatedBy = append(cause.IsolatedBy, status.Ref(ref))
	}
	return cause
}
