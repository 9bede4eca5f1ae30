package cluster

import (
	"slices"
	"strings"
)

// named is a pointer to something that there is one of for each node.
type named interface {
	comparable
	NodeName() string
}

// List is in order of the nodes' names. It is never changed once made, so goroutines can share it.
type List[T named] []T

// NewList sorts items, and keeps the slice.
func NewList[T named](items []T) List[T] {
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(a.NodeName(), b.NodeName()) })
	return items
}

func (l List[T]) search(name string) (int, bool) {
	return slices.BinarySearchFunc(l, name, func(item T, name string) int {
		return strings.Compare(item.NodeName(), name)
	})
}

// Find returns a node's item, or nil.
func (l List[T]) Find(name string) (item T) {
	if i, found := l.search(name); found {
		return l[i]
	}
	return item
}

// With returns a copy in which the named nodes have the items that current gives. Nil removes one.
func (l List[T]) With(names []string, current func(name string) T) List[T] {
	var none T
	next := append(make(List[T], 0, len(l)+len(names)), l...)
	for _, name := range names {
		item := current(name)
		switch i, found := next.search(name); {
		case found && item == none:
			next = slices.Delete(next, i, i+1)
		case found:
			next[i] = item
		case item != none:
			next = slices.Insert(next, i, item)
		}
	}
	return next
}

// NodeName returns the node's name.
func (n *Node) NodeName() string { return n.Name }
