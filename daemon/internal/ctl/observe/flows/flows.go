// Package flows gathers the nodes' flow records into one answer, in which each connection counts once.
package flows

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/podway/podway/daemon/internal/ctl/observe/follow"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

// Gather asks once. If only some nodes fail, it returns the others' flows beside the error.
func Gather(ctx context.Context, nodes *access.Group, query status.FlowQuery) (all status.FlowAnswer, err error) {
	err = Read(ctx, nodes, query, false, nil, func(answer status.FlowAnswer, _ bool) error {
		all = answer
		return nil
	})
	return all, err
}

// Follow delivers the history that the query selects, and then each second what is new, until ctx ends.
// The answers add up. warn is told of each node that stops answering.
func Follow(ctx context.Context, nodes *access.Group, query status.FlowQuery, warn func(error),
	deliver func(answer status.FlowAnswer, first bool) error,
) error {
	return Read(ctx, nodes, query, true, warn, deliver)
}

// Read is Follow, or without goOn its first answer alone.
func Read(ctx context.Context, nodes *access.Group, query status.FlowQuery, goOn bool, warn func(error),
	deliver func(answer status.FlowAnswer, first bool) error,
) error {
	query.Asked = nodes.Names
	poll := follow.Poll[status.FlowCursor, status.FlowAnswer]{Nodes: nodes, Follow: goOn, Warn: warn}
	poll.Read = func(ctx context.Context, node follow.Node, cursor *status.FlowCursor) (status.FlowAnswer, error) {
		return readNode(ctx, node, query, cursor)
	}
	return poll.Run(ctx, func(answers []status.FlowAnswer, first bool) error {
		var all status.FlowAnswer
		for _, answer := range answers {
			all.Flows = append(all.Flows, answer.Flows...)
			all.Notes = append(all.Notes, answer.Notes...)
		}
		return deliver(all, first)
	})
}

func readNode(ctx context.Context, node follow.Node, query status.FlowQuery, cursor *status.FlowCursor) (
	answer status.FlowAnswer, err error,
) {
	query.After = *cursor
	excerpt, err := session.Flows.Call(ctx, node.Client, query)
	if err != nil {
		return answer, err
	}
	lines, err := excerpt.Flows()
	if err != nil {
		return answer, err
	}
	*cursor = excerpt.Next
	for _, note := range excerpt.Notes {
		answer.Notes = append(answer.Notes, fmt.Sprintf("On %s, %s.", cmp.Or(node.Name, "this node"), note))
	}
	answer.Flows = slices.DeleteFunc(lines, func(line status.Flow) bool {
		if line.NotCounted != "" {
			answer.Notes = append(answer.Notes, describeGap(line))
		}
		return line.NotCounted != ""
	})
	slices.Sort(answer.Notes)
	return answer, nil
}
