package ctl

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

// nodeAnswer is a node's status, or why there is none.
type nodeAnswer struct {
	Name   string       `json:"name"`
	Status *status.Node `json:"status,omitempty"`
	Error  string       `json:"error,omitempty"`
}

func statusOfAll(cmd *cobra.Command, t *target, output *format) error {
	nodes, err := t.nodes(cmd.Context())
	if err != nil {
		return err
	}
	answers := askStatus(cmd.Context(), nodes)
	unwell := slices.ContainsFunc(answers, func(a nodeAnswer) bool { return a.Status == nil || !isWell(*a.Status) })
	return showAndJudge(cmd, output, answers, showAll, unwell)
}

func askStatus(ctx context.Context, nodes *access.Group) (answers []nodeAnswer) {
	for _, a := range access.Ask(ctx, nodes, session.Status, session.None{}) {
		switch {
		case a.Err != nil:
			answers = append(answers, nodeAnswer{Name: a.Node, Error: a.Err.Error()})
		case a.Value.Name != a.Node:
			answers = append(answers, nodeAnswer{Name: a.Node, Error: "the session reached node " + a.Value.Name})
		default:
			answers = append(answers, nodeAnswer{Name: a.Node, Status: &a.Value})
		}
	}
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
	for _, answer := range answers {
		if n := answer.Status; n != nil && len(n.Isolated) > 0 {
			var pods []string
			for _, pod := range n.Isolated {
				pods = append(pods, describeCutOff(pod))
			}
			p.item(warning, "Isolated on "+n.Name, pods...)
		}
	}
	for _, kind := range kinds {
		p.item(bad, kind+" on "+some(nodes[kind]), words[kind])
	}
}
