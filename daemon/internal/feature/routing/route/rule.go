package route

import (
	"fmt"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
)

// Rule is a routing rule.
type Rule rtnl.Rule

func (r Rule) hashes() (key, whole hash) { return hashOf(r), hashOf(r) }

func (r Rule) String() string {
	if r.From.IsValid() {
		return fmt.Sprintf("routing rule %d from %s", r.Priority, r.From)
	}
	return fmt.Sprintf("routing rule %d to %s", r.Priority, r.To)
}

func (r Rule) message(verb rtnl.Verb, b nlsock.Attributes) nlsock.Message {
	return rtnl.Rule(r).Message(verb, b)
}
