package nft

import (
	"cmp"
	"slices"
	"strings"
)

// state returns the kernel's table, with the elements of the sets that want has too.
func (r *Reader) state(table TableID, owned bool, want *state) (*state, error) {
	info, err := r.Table(table)
	if info == nil {
		return &state{}, err
	}
	s := newState()
	s.foreign = info.Dormant || info.Owned != owned
	if err := r.readChains(table, s); err != nil {
		return nil, err
	}
	return s, r.readSets(table, s, want)
}

func (r *Reader) readChains(table TableID, s *state) error {
	chains, err := r.Chains(table)
	if err != nil {
		return err
	}
	for _, info := range chains {
		chain := &chainState{}
		if info.Hook != nil {
			chain.hook = *info.Hook
		}
		s.foreign = s.foreign || info.PolicyDrops
		s.chains[info.Name] = chain
	}
	rules, err := r.Rules(table, "")
	for _, rule := range rules {
		if chain := s.chains[rule.Chain]; chain != nil {
			chain.rules = append(chain.rules, rule.print)
		}
	}
	return err
}

func (r *Reader) readSets(table TableID, s, want *state) error {
	sets, err := r.Sets(table)
	if err != nil {
		return err
	}
	for _, info := range sets {
		if info.Anonymous {
			continue // goes with the rule that holds it
		}
		set := &setState{print: info.print}
		s.sets[info.Name] = set
		if wanted := want.sets[info.Name]; wanted != nil && wanted.print == set.print && !wanted.def.Dynamic {
			stored, err := r.Elements(table, info.Name)
			if err != nil {
				return err
			}
			set.elements = wanted.elements // as a rule they are right, and a copy of a large set is costly
			if !wanted.holdsExactly(stored) {
				set.elements = decode(&wanted.def, stored)
			}
		}
	}
	return nil
}

func (s *setState) holdsExactly(stored []ElementInfo) bool {
	unwanted := func(e ElementInfo) bool { return !s.elements[e.Element] }
	return !s.def.paired() && len(stored) == len(s.elements) && !slices.ContainsFunc(stored, unwanted)
}

// decode is the opposite of appendElement.
func decode(s *Set, stored []ElementInfo) map[Element]bool {
	var ends []string
	for _, e := range stored {
		if e.IntervalEnd {
			ends = append(ends, e.Key)
		}
	}
	slices.Sort(ends)
	elements := make(map[Element]bool, len(stored)-len(ends))
	for _, e := range stored {
		if e.IntervalEnd {
			continue
		}
		if s.paired() {
			e.KeyEnd = strings.Repeat("\xff", len(e.Key))
			if i, _ := slices.BinarySearchFunc(ends, e.Key+"\x00", cmp.Compare); i < len(ends) {
				e.KeyEnd, _ = step(ends[i], -1)
			}
		}
		elements[e.Element] = true
	}
	return elements
}
