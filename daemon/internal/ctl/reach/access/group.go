package access

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

// nodesAtOnce bounds the calls that the API server carries for one command.
const nodesAtOnce = 32

// Group is the nodes that a command asks together. It is for one goroutine.
type Group struct {
	// Names are those of the nodes. The empty name stands for this machine.
	Names []string
	// KeepOpen keeps each node's session for the next question, until Close.
	KeepOpen bool

	access  *Access
	clients []*session.Client
}

// Group opens no session yet.
func (a *Access) Group(names ...string) *Group {
	return &Group{Names: names, access: a, clients: make([]*session.Client, len(names))}
}

// Answer is what one node said, or why it said nothing.
type Answer[T any] struct {
	Node  string
	Value T
	Err   error
}

// Ask puts one question to all nodes. The answers are in the order of the names.
func Ask[In, Out any](ctx context.Context, g *Group, op session.Op[In, Out], in In) []Answer[Out] {
	return Talk(ctx, g, func(_ string, client *session.Client) (Out, error) { return op.Call(ctx, client, in) })
}

// Talk calls talk with a session on each node, for several nodes at once. A node that fails stops no other.
func Talk[T any](ctx context.Context, g *Group, talk func(node string, client *session.Client) (T, error)) []Answer[T] {
	answers := make([]Answer[T], len(g.Names))
	var asking errgroup.Group
	asking.SetLimit(nodesAtOnce)
	for i, node := range g.Names {
		asking.Go(func() error {
			answer := Answer[T]{Node: node}
			if g.clients[i] == nil {
				g.clients[i], answer.Err = g.access.Dial(ctx, node)
			}
			if answer.Err == nil {
				answer.Value, answer.Err = talk(node, g.clients[i])
			}
			if answer.Err != nil || !g.KeepOpen {
				g.hangUp(i)
			}
			answers[i] = answer
			return nil
		})
	}
	_ = asking.Wait()
	return answers
}

// Failures returns the error of each node that failed, with the node's name in it.
func Failures[T any](answers []Answer[T]) (failures []error) {
	for _, answer := range answers {
		if answer.Err != nil && answer.Node != "" {
			failures = append(failures, fmt.Errorf("node %s: %w", answer.Node, answer.Err))
		} else if answer.Err != nil {
			failures = append(failures, answer.Err)
		}
	}
	return failures
}

// Close ends the sessions that KeepOpen has kept.
func (g *Group) Close() {
	for i := range g.clients {
		g.hangUp(i)
	}
}

func (g *Group) hangUp(i int) {
	if g.clients[i] != nil {
		g.clients[i].Close()
		g.clients[i] = nil
	}
}
