package ctl

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/access"
	"github.com/podway/podway/daemon/internal/ctl/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

// nodesAtOnce bounds the sessions that the API server carries for one command.
const nodesAtOnce = 32

// nodeAnswer is a node's status, or why there is none.
type nodeAnswer struct {
	Name   string       `json:"name"`
	Status *status.Node `json:"status,omitempty"`
	Error  string       `json:"error,omitempty"`
}

func statusOfAll(cmd *cobra.Command, a *access.Access, output *format) error {
	names, err := a.NodeNames(cmd.Context())
	if err != nil {
		return err
	}
	if len(names) == 0 {
		return errors.New("the cluster has no node")
	}
	answers := askAll(cmd.Context(), a, names)
	if err := show(cmd, output, answers, showAll); err != nil {
		return err
	}
	return failIf(slices.ContainsFunc(answers, func(a nodeAnswer) bool {
		return a.Status == nil || !isWell(*a.Status)
	}))
}

// askAll returns the nodes' answers in the order of the names.
func askAll(ctx context.Context, a *access.Access, names []string) []nodeAnswer {
	answers := make([]nodeAnswer, len(names))
	var asking sync.WaitGroup
	slots := make(chan struct{}, nodesAtOnce)
	for i, name := range names {
		slots <- struct{}{}
		asking.Go(func() {
			defer func() { <-slots }()
			node, err := askTarget(ctx, target{a, name}, session.Status, session.None{})
			switch {
			case err != nil:
				answers[i] = nodeAnswer{Name: name, Error: err.Error()}
			case node.Name != name:
				answers[i] = nodeAnswer{Name: name, Error: "the session reached node " + node.Name}
			default:
				answers[i] = nodeAnswer{Name: name, Status: &node}
			}
		})
	}
	asking.Wait()
	return answers
}

func showAll(p *page, answers []nodeAnswer) {
	p.row("NODE", "VERSION", "STATE", "PATHS", "ENCRYPTION", "PROBLEMS")
	// Each kind of trouble is spelled out once, in the words of the first node that has it.
	var kinds []string
	words, nodes := map[string]string{}, map[string][]string{}
	note := func(node, kind, message string) {
		if !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
			words[kind] = message
		}
		if !slices.Contains(nodes[kind], node) {
			nodes[kind] = append(nodes[kind], node)
		}
	}
	for _, answer := range answers {
		n := answer.Status
		if n == nil {
			p.cells(cell{plain, answer.Name}, cell{}, cell{bad, "no answer"}, cell{}, cell{}, cell{})
			note(answer.Name, "No answer", answer.Error)
			continue
		}
		var own []string
		for _, found := range problemsOf(*n) {
			own = append(own, string(found.Kind))
			note(n.Name, string(found.Kind), found.Message)
		}
		slices.Sort(own)
		p.cells(cell{plain, n.Name}, cell{plain, n.Version}, stateOf(*n), cell{plain, strings.Join(pathsOf(*n), ", ")},
			cell{plain, encryptionOf(*n)}, cell{plain, strings.Join(slices.Compact(own), ", ")})
	}
	showClusterStep(p, answers)
	for _, kind := range kinds {
		p.item(bad, kind+" on "+some(nodes[kind]), words[kind])
	}
}
