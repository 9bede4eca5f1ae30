// Package names learns from DNS answers which addresses a pod may reach by name. It touches nothing.
package names

import (
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/podway/podway/daemon/internal/model/policy"
)

// longestChain is more CNAMEs than resolvers follow.
const longestChain = 32

// answer is the addresses that a question's name leads to, with their lifetimes.
type answer struct {
	name  policy.Domain
	addrs map[netip.Addr]time.Duration
}

// parseAnswer returns no address for what is not a good answer to one question.
func parseAnswer(message []byte) (a answer) {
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
	a = answer{policy.NewDomain(questions[0].Name.String()), map[netip.Addr]time.Duration{}}
	owner := canonicalName(a.name, records)
	for _, record := range records {
		if policy.NewDomain(record.Header.Name.String()) != owner {
			continue
		}
		lifetime := time.Duration(record.Header.TTL) * time.Second
		switch body := record.Body.(type) {
		case *dnsmessage.AResource:
			a.addrs[netip.AddrFrom4(body.A)] = lifetime
		case *dnsmessage.AAAAResource:
			a.addrs[netip.AddrFrom16(body.AAAA)] = lifetime
		}
	}
	return a
}

func canonicalName(name policy.Domain, records []dnsmessage.Resource) policy.Domain {
	aliases := map[policy.Domain]policy.Domain{}
	for _, record := range records {
		if alias, ok := record.Body.(*dnsmessage.CNAMEResource); ok {
			aliases[policy.NewDomain(record.Header.Name.String())] = policy.NewDomain(alias.CNAME.String())
		}
	}
	for range longestChain {
		if target, ok := aliases[name]; ok {
			name = target
		}
	}
	return name
}
