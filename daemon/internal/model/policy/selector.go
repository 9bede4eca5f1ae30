package policy

import (
	"fmt"
	"slices"
	"strings"
)

// Labels are an object's labels.
type Labels map[string]string

// Operator relates a label to a requirement's values.
type Operator string

// The operators, spelled as in the API. Any other matches nothing.
const (
	In           Operator = "In"
	NotIn        Operator = "NotIn"
	Exists       Operator = "Exists"
	DoesNotExist Operator = "DoesNotExist"
)

// Requirement is one term of a selector.
type Requirement struct {
	Key      string
	Operator Operator
	Values   []string
}

// Selector matches labels that meet all its requirements. An empty one matches everything.
type Selector []Requirement

// Matches reports whether the labels meet every requirement.
func (s Selector) Matches(labels Labels) bool {
	for _, r := range s {
		if !r.matches(labels) {
			return false
		}
	}
	return true
}

func (r Requirement) matches(labels Labels) bool {
	value, has := labels[r.Key]
	switch r.Operator {
	case In:
		return has && slices.Contains(r.Values, value)
	case NotIn:
		return !has || !slices.Contains(r.Values, value)
	case Exists:
		return has
	case DoesNotExist:
		return !has
	}
	return false
}

// canonical returns a text that two selectors share only if they mean the same.
func (s Selector) canonical() string {
	terms := make([]string, len(s))
	for i, r := range s {
		terms[i] = fmt.Sprintf("%q%q%q", r.Key, r.Operator, slices.Sorted(slices.Values(r.Values)))
	}
	slices.Sort(terms)
	return strings.Join(terms, ",")
}
