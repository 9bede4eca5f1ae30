package session

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/podway/podway/daemon/internal/model/names"
)

// The operations of "podwayctl explain" that ask about Services and names.
const (
	// HasProxy answers whether a Service proxy has rules on the node for the family of an address.
	HasProxy Op[netip.Addr, bool]  = "has-proxy"
	Resolve  Op[Query, Resolution] = "resolve"
)

// Query asks a DNS server, from the node, for the addresses of a name.
type Query struct {
	Server netip.AddrPort `json:"server"`
	Name   string         `json:"name"`
}

// Resolution has no address if the name has none.
type Resolution struct {
	// Chain is the name, and those that its CNAMEs lead to.
	Chain []string     `json:"chain"`
	Addrs []netip.Addr `json:"addresses"`
}

// Ask sends the query from this machine.
func (q Query) Ask() (r Resolution, err error) {
	for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA} {
		message, err := q.exchange(kind)
		if err != nil {
			return r, fmt.Errorf("asking %s: %w", q.Server, err)
		}
		answer := names.ParseAnswer(message)
		for _, name := range answer.Chain {
			if !slices.Contains(r.Chain, string(name)) {
				r.Chain = append(r.Chain, string(name))
			}
		}
		for addr := range answer.Addrs {
			r.Addrs = append(r.Addrs, addr)
		}
	}
	slices.SortFunc(r.Addrs, netip.Addr.Compare)
	r.Addrs = slices.Compact(r.Addrs)
	return r, nil
}

func (q Query) exchange(kind dnsmessage.Type) ([]byte, error) {
	const largestAnswer, patience = 4096, 3 * time.Second
	name, err := dnsmessage.NewName(q.Name + ".")
	if err != nil {
		return nil, err
	}
	var extension dnsmessage.ResourceHeader
	_ = extension.SetEDNS0(largestAnswer, dnsmessage.RCodeSuccess, false)
	query := dnsmessage.Message{
		Header:      dnsmessage.Header{ID: uint16(rand.Uint32()), RecursionDesired: true},
		Questions:   []dnsmessage.Question{{Name: name, Type: kind, Class: dnsmessage.ClassINET}},
		Additionals: []dnsmessage.Resource{{Header: extension, Body: &dnsmessage.OPTResource{}}},
	}
	packed, err := query.Pack()
	if err != nil {
		return nil, err
	}

	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(q.Server))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.Write(packed); err != nil {
		return nil, err
	}
	answer := make([]byte, largestAnswer)
	size, err := conn.Read(answer)
	if err != nil {
		return nil, err
	}

	header, err := new(dnsmessage.Parser).Start(answer[:size])
	switch {
	case err != nil:
		return nil, err
	case header.ID != query.ID || header.Truncated:
		return nil, errors.New("the answer is cut short, or is for another question")
	case header.RCode != dnsmessage.RCodeSuccess && header.RCode != dnsmessage.RCodeNameError:
		return nil, fmt.Errorf("the server answers %s", header.RCode)
	}
	return answer[:size], nil
}
