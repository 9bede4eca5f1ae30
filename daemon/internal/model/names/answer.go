// Package names learns from DNS answers which addresses a pod may reach by name. It touches nothing.
package names

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/podway/podway/daemon/internal/model/policy"
)

// longestChain is more CNAMEs than resolvers follow.
const longestChain = 32

// Answer is the addresses that a question's name leads to, with their lifetimes.
type Answer struct {
	// Chain is the question's name, and then each name that a CNAME leads to.
	Chain []policy.Domain
	Addrs map[netip.Addr]time.Duration
}

// ParseAnswer returns no address for what is not a good answer to one question.
func ParseAnswer(message []byte) (a Answer) {
	var parser dnsmessage.Parser
	header, err := parser.Start(message)
	if err != nil || !header.Response || header.RCode != dnsmessage.RCodeSuccess {
		return a
	}
	questions, err := parser.AllQuestions()
	if err != nil || len(questions) != 1 {
		return a
	}
	records, err := parser.AllAnswers()
	if err != nil {
		return a
	}
	a = Answer{chainFrom(policy.NewDomain(questions[0].Name.String()), records), map[netip.Addr]time.Duration{}}
	owner := a.Chain[len(a.Chain)-1]
	for _, record := range records {
		if policy.NewDomain(record.Header.Name.String()) != owner {
			continue
		}
		lifetime := time.Duration(record.Header.TTL) * time.Second
		switch body := record.Body.(type) {
		case *dnsmessage.AResource:
			a.Addrs[netip.AddrFrom4(body.A)] = lifetime
		case *dnsmessage.AAAAResource:
			a.Addrs[netip.AddrFrom16(body.AAAA)] = lifetime
		}
	}
	return a
}

func chainFrom(name policy.Domain, records []dnsmessage.Resource) []policy.Domain {
	aliases := map[policy.Domain]policy.Domain{}
	for _, record := range records {
		if alias, ok := record.Body.(*dnsmessage.CNAMEResource); ok {
			aliases[policy.NewDomain(record.Header.Name.String())] = policy.NewDomain(alias.CNAME.String())
		}
	}
	chain := []policy.Domain{name}
	for len(chain) <= longestChain {
		target, isAlias := aliases[chain[len(chain)-1]]
		if !isAlias || slices.Contains(chain, target) {
			break
		}
		chain = append(chain, target)
	}
	return chain
}
