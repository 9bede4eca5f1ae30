package policymodel

import (
	"net/netip"

	"golang.org/x/net/dns/dnsmessage"
)

// Unrelated is an address that every Answer holds, for a name that was not asked for.
var Unrelated = netip.MustParseAddr("203.0.113.99")

// Answer returns a DNS answer in which a name leads to addresses through two CNAMEs.
func Answer(id uint16, name string, ttl uint32, addrs ...netip.Addr) []byte {
	const first, second = "alias.cdn.test.", "edge.cdn.test."
	message := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: id, Response: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA}},
	}
	add := func(owner string, body dnsmessage.ResourceBody) {
		header := dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName(owner), Class: dnsmessage.ClassINET, TTL: ttl}
		message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: body})
	}
	add(first, &dnsmessage.CNAMEResource{CNAME: dnsmessage.MustNewName(second)})
	add(name, &dnsmessage.CNAMEResource{CNAME: dnsmessage.MustNewName(first)})
	add("unrelated.test.", &dnsmessage.AResource{A: Unrelated.As4()})
	for _, addr := range addrs {
		if addr.Is4() {
			add(second, &dnsmessage.AResource{A: addr.As4()})
		} else {
			add(second, &dnsmessage.AAAAResource{AAAA: addr.As16()})
		}
	}
	packed, err := message.Pack()
	if err != nil {
		panic(err)
	}
	return packed
}
