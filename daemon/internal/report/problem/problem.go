// Package problem holds the one list of things that need a person. The log,
// Events, metrics and podwayctl all read it. A problem clears itself when the
// part that reported it no longer does.
package problem

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
)

// Kind is the Event's reason and the metric's label, in UpperCamelCase. Each
// package declares the kinds that it reports.
type Kind string

// Problem says what is wrong, with what, and what the person can do.
type Problem struct {
	Kind    Kind   `json:"kind"`
	Message string `json:"message"`
	// Peer is the node at fault, when that is not this one.
	Peer string `json:"peer,omitempty"`
}

// New returns a problem of this node.
func New(kind Kind, format string, args ...any) Problem {
	return Problem{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// Source names a part of the daemon that reports problems.
type Source string

// List is the current problems. It is safe for concurrent use.
type List struct {
	mu       sync.Mutex
	bySource map[Source][]Problem
	changed  func(raised, cleared []Problem)
}

// NewList returns an empty list that calls changed, which must not block,
// after each change.
func NewList(changed func(raised, cleared []Problem)) *List {
	return &List{bySource: map[Source][]Problem{}, changed: changed}
}

// Set replaces what a source reports. With no problems it clears the source.
func (l *List) Set(source Source, problems ...Problem) {
	l.mu.Lock()
	old := l.bySource[source]
	if len(problems) == 0 {
		delete(l.bySource, source)
	} else {
		l.bySource[source] = slices.Clone(problems)
	}
	l.mu.Unlock()
	if raised, cleared := without(problems, old), without(old, problems); len(raised)+len(cleared) > 0 {
		l.changed(raised, cleared)
	}
}

// All returns the problems, this node's first.
func (l *List) All() []Problem {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := []Problem{}
	for _, problems := range l.bySource {
		all = append(all, problems...)
	}
	slices.SortFunc(all, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(all)
}

func without(problems, others []Problem) []Problem {
	listed := make(map[Problem]bool, len(others))
	for _, p := range others {
		listed[p] = true
	}
	return slices.DeleteFunc(slices.Clone(problems), func(p Problem) bool { return listed[p] })
}
