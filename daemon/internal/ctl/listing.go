package ctl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

// listing is a command that shows what each node has of one kind, such as leases.
type listing[T any] struct {
	*target
	output *format
	// headings are those of the columns. The column for the node is added where several nodes are asked.
	headings []string
	// optional are the headings of the columns that a table leaves out when it is too wide.
	optional []string
	rows     func(T) [][]cell
}

// listed is one thing of one node. The node is empty unless the listing covers the cluster.
type listed[T any] struct {
	node  string
	value T
}

// MarshalJSON adds the key "node" to the thing's own keys.
func (l listed[T]) MarshalJSON() ([]byte, error) {
	object, err := json.Marshal(l.value)
	if err != nil || l.node == "" {
		return object, err
	}
	return fmt.Appendf(nil, `{"node":%q,%s`, l.node, bytes.TrimPrefix(object, []byte("{"))), nil
}

// gathered is the answers of the nodes that a listing has asked.
type gathered[T any] struct {
	nodes *access.Group
	found []listed[T]
	// failure names the nodes that did not answer.
	failure error
}

// gather asks the target's nodes, and keeps the things that are wanted. It fails only if no node answers.
func gather[In, T any](t *target, op session.Op[In, []T], in In, wanted func(T) bool) (gathered[T], error) {
	nodes, err := t.nodes(t.cmd.Context())
	if err != nil {
		return gathered[T]{}, err
	}
	answers := access.Ask(t.cmd.Context(), nodes, op, in)
	failures := access.Failures(answers)
	g := gathered[T]{nodes: nodes, found: []listed[T]{}, failure: errors.Join(failures...)}
	if len(failures) == len(answers) {
		return g, g.failure
	}
	for _, answer := range answers {
		if !t.coversCluster() {
			answer.Node = ""
		}
		for _, value := range answer.Value {
			if wanted(value) {
				g.found = append(g.found, listed[T]{answer.Node, value})
			}
		}
	}
	return g, nil
}

func (g gathered[T]) has(match func(T) bool) bool {
	return slices.ContainsFunc(g.found, func(l listed[T]) bool { return match(l.value) })
}

// show prints what was found, and then fails if a node did not answer.
func (l listing[T]) show(cmd *cobra.Command, g gathered[T]) error {
	err := show(cmd, l.output, g.found, func(p *page, found []listed[T]) {
		add := func(node string, cells []cell) {
			if l.coversCluster() {
				cells = append(plainCells(node), cells...)
			}
			p.cells(cells...)
		}
		p.optional = l.optional
		add("ON NODE", plainCells(l.headings...))
		for _, thing := range found {
			for _, row := range l.rows(thing.value) {
				add(thing.node, row)
			}
		}
	})
	return errors.Join(err, g.failure)
}
