package nft

import "fmt"

// state is a table in a form that can be compared.
type state struct {
	exists bool
	// foreign means that only replacing the table can make it right.
	foreign bool
	// withoutElements means that the sets' elements are left out.
	withoutElements bool
	sets            map[string]*setState
	chains          map[string]*chainState
}

type setState struct {
	def      Set // without elements
	print    fingerprint
	elements map[Element]bool
}

type chainState struct {
	hook  Hook // zero for a regular chain
	rules []fingerprint
}

func newState() *state {
	return &state{exists: true, sets: map[string]*setState{}, chains: map[string]*chainState{}}
}

func stateOf(t Table) (*state, error) {
	s := newState()
	for _, set := range t.Sets {
		next := &setState{def: set, print: set.fingerprint(), elements: make(map[Element]bool, len(set.Elements))}
		next.def.Elements = nil
		for _, e := range set.Elements {
			next.elements[e] = true
		}
		s.sets[set.Name] = next
	}
	for _, chain := range t.Chains {
		next := &chainState{}
		if chain.Hook != nil {
			next.hook = *chain.Hook
		}
		for _, rule := range chain.Rules {
			print, err := rule.fingerprint()
			if err != nil {
				return nil, fmt.Errorf("chain %s: %w", chain.Name, err)
			}
			next.rules = append(next.rules, print)
		}
		s.chains[chain.Name] = next
	}
	return s, nil
}

// canBecome says whether adding and removing parts can turn s into next.
func (s *state) canBecome(next *state) bool {
	for name, set := range s.sets {
		if want := next.sets[name]; want != nil && want.print != set.print {
			return false
		}
	}
	for name, chain := range s.chains {
		if want := next.chains[name]; want != nil && want.hook != chain.hook {
			return false
		}
	}
	return !s.foreign
}

func missing(from, in map[Element]bool) []Element {
	var elements []Element
	for e := range from {
		if !in[e] {
			elements = append(elements, e)
		}
	}
	return elements
}
