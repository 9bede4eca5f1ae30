// Package follow reads a record from several nodes, once or for as long as it grows.
package follow

import (
	"context"
	"errors"
	"time"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

// interval is the rest between two rounds.
const interval = time.Second

// Node is one that is asked. Its name is empty for this machine.
type Node struct {
	Name   string
	Client *session.Client
}

// Poll asks nodes in rounds. A Cursor says how far one node's record has been read.
type Poll[Cursor, Answer any] struct {
	Nodes *access.Group
	// Follow asks again and again. Without it there is one round.
	Follow bool
	// Read returns what is new on a node, and moves the node's cursor on. It is called for several nodes at once.
	Read func(context.Context, Node, *Cursor) (Answer, error)
	// Warn is told once of each node that stops answering while Follow is set.
	Warn func(error)
}

// Run hands each round's answers to deliver, until ctx ends. It fails at once if no node answers the first
// round. Without Follow it also fails, after deliver, if any node did not answer.
func (p Poll[Cursor, Answer]) Run(ctx context.Context, deliver func(answers []Answer, first bool) error) error {
	p.Nodes.KeepOpen = p.Follow
	defer p.Nodes.Close()
	cursors, failing := map[string]*Cursor{}, map[string]bool{}
	for _, node := range p.Nodes.Names {
		cursors[node] = new(Cursor)
	}
	for first := true; ; first = false {
		answers := access.Talk(ctx, p.Nodes, func(node string, client *session.Client) (Answer, error) {
			return p.Read(ctx, Node{node, client}, cursors[node])
		})
		if ctx.Err() != nil {
			return nil
		}
		var values []Answer
		var newlyFailed []access.Answer[Answer]
		for _, answer := range answers {
			if answer.Err == nil {
				values = append(values, answer.Value)
			} else if !failing[answer.Node] {
				newlyFailed = append(newlyFailed, answer)
			}
			failing[answer.Node] = answer.Err != nil
		}
		failures := access.Failures(newlyFailed)
		if first && len(values) == 0 {
			return errors.Join(failures...)
		}
		if err := deliver(values, first); err != nil || !p.Follow {
			return errors.Join(append(failures, err)...)
		}
		for _, failure := range failures {
			p.Warn(failure)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}
