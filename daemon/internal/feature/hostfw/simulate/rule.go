package simulate

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/hostfw/ruleset"
	"github.com/podway/podway/internal/kernel/nft"
)

// truth is whether a packet matches. Anything not understood is maybe.
type truth int

const (
	no truth = iota
	maybe
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (t truth) invertedIf(invert bool) truth {
	if invert {
		return yes - t
	}
	return t
}

var carryOn = ruleset.Verdict{Code: unix.NFT_CONTINUE}

// evaluate says whether a rule matches the packet, and what happens then.
func (w *walk) evaluate(rule ruleset.Rule) (truth, ruleset.Verdict) {
	var r registers
	matches := yes
	for _, step := range rule {
		result, verdict := yes, carryOn
		switch s := step.(type) {
		case ruleset.Verdict:
			verdict = s
		case ruleset.Marks:
			w.marked = true
		case ruleset.Load:
			r.store(s.Into, w.field(s))
		case ruleset.Store:
			r.store(s.Into, s.Value)
		case ruleset.Bitwise:
			r.bitwise(s)
		case ruleset.Compare:
			result = r.compare(s)
		case ruleset.Range:
			result = r.inRange(s)
		case ruleset.Lookup:
			result, verdict = r.lookup(s)
		case ruleset.Unknown:
			result, r = maybe, registers{}
		default:
			result = w.match(step)
		}
		matches = min(matches, result)
		if matches == no || verdict != carryOn {
			return matches, verdict
		}
	}
	return matches, carryOn
}

// match runs the steps of iptables, which use no register.
func (w *walk) match(step ruleset.Step) truth {
	switch s := step.(type) {
	case ruleset.Header:
		return w.matchHeader(s).invertedIf(s.Inverted)
	case ruleset.Ports:
		holds := func(port uint16) bool {
			return slices.ContainsFunc(s.Ranges, func(r [2]uint16) bool { return r[0] <= port && port <= r[1] })
		}
		return truthOf(s.Source && holds(w.SourcePort) || s.Dest && holds(w.DestPort)).invertedIf(s.Inverted)
	case ruleset.TCPFlags:
		return truthOf(tcpSYN&s.Mask == s.Value).invertedIf(s.Inverted)
	case ruleset.State:
		tracked := !w.Untracked && (s.New || s.DNAT && w.Translated)
		return truthOf(tracked || w.Untracked && s.Untracked).invertedIf(s.Inverted)
	case ruleset.Mark:
		if !w.marked {
			return truthOf(s.Value == 0).invertedIf(s.Inverted)
		}
	case ruleset.AddrType:
		return truthOf(s.Types&(1<<w.addrType(s.Dest)) != 0).invertedIf(s.Inverted)
	}
	return maybe
}

func (w *walk) matchHeader(h ruleset.Header) truth {
	got := [...][]byte{
		ruleset.SourceAddr: w.From.AsSlice(), ruleset.DestAddr: w.To.AsSlice(),
		ruleset.InName: []byte(nft.Name(w.In.Name)), ruleset.OutName: []byte(nft.Name(w.Out.Name)),
		ruleset.Protocol: {w.Protocol},
	}[h.Field]
	for i, b := range got {
		if (b^h.Value[i])&h.Mask[i] != 0 {
			return no
		}
	}
	return yes
}
