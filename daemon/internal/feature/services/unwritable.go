package services

import (
	"fmt"
	"maps"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/internal/kernel/nft"
)

// retriedPerPass bounds how many unchanged Services that the kernel refused are tried again in one full pass.
const retriedPerPass = 5

// check asks the kernel whether it would take a table with only these Services. It writes nothing.
func (p *proxy) check(services ...*model.Service) error {
	some := map[model.Ref]*model.Service{}
	for _, s := range services {
		some[s.Ref] = s
	}
	share := model.NewProxy(p.node, p.shared.Surroundings, some, model.Earlier{}).All()
	return nft.Check(sharedRules{}.grown(share.Routes).table(share))
}

func unwritableReason(err error) string {
	return fmt.Sprintf("the node's kernel refuses its rules (%v); they are tried again when it changes, and every "+
		"few minutes", err)
}

// findUnwritable halves the Services until it has those that the kernel refuses by themselves.
func (p *proxy) findUnwritable(services []*model.Service, found map[model.Ref]string) {
	err := p.check(services...)
	switch {
	case err == nil:
	case len(services) == 1:
		found[services[0].Ref] = unwritableReason(err)
	default:
		p.findUnwritable(services[:len(services)/2], found)
		p.findUnwritable(services[len(services)/2:], found)
	}
}

// leaveOutUnwritable is for after a failed write. It reports whether a Service was to blame.
func (p *proxy) leaveOutUnwritable() bool {
	if p.check() != nil {
		return false
	}
	found := map[model.Ref]string{}
	p.findUnwritable(p.routes.All().Services, found)
	changes := map[model.Ref]*model.Service{}
	p.mu.Lock()
	defer p.mu.Unlock()
	for ref, reason := range found {
		p.routes.SetUnwritable(ref, reason)
		changes[ref] = p.routes.Service(ref)
	}
	p.flows.noteChange(p.routes.Update(changes))
	return len(found) > 0
}

// retryUnwritable checks the refused Services that have changed, and in a full pass some others. It adds those
// that the kernel now takes to the changes.
func (p *proxy) retryUnwritable(changes map[model.Ref]*model.Service, full bool) {
	retries, accepted := 0, map[model.Ref]*model.Service{}
	for _, ref := range p.routes.Unwritable() {
		s, changed := changes[ref]
		if !changed && full && retries < retriedPerPass {
			s = p.routes.Service(ref)
			retries++
		}
		if s != nil && p.check(s) == nil {
			accepted[ref] = s
		}
	}
	for ref := range accepted {
		p.routes.SetUnwritable(ref, "")
	}
	maps.Copy(changes, accepted)
}
