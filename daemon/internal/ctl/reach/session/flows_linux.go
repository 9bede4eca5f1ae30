package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/ctl/reach/local"
	"github.com/podway/podway/daemon/internal/report/history"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

// flows reads the history. The first answer also says why the latest flows may be missing from it.
func (n Node) flows(ctx context.Context, query status.FlowQuery) (history.Excerpt, error) {
	excerpt, err := history.Read(owned.FlowsDir(n.DataDir), query)
	if err == nil && query.After != (status.FlowCursor{}) {
		return excerpt, nil
	}
	brief, cancel := context.WithTimeout(ctx, 5*time.Second) // a daemon that hangs must not hide the history
	defer cancel()
	recording, daemonErr := local.Get[status.Recording](brief, local.Client{DataDir: n.DataDir}, status.FlowsPath)
	var trouble error
	switch {
	case errors.Is(daemonErr, local.ErrNoSuchPath):
		trouble = errors.New("flows are off; set the chart's flows.enabled to true, or run podwayd with --flows")
	case daemonErr != nil:
		trouble = daemonErr
	case recording.Failure != "":
		trouble = errors.New(recording.Failure)
	}
	if recording.Caveat != "" {
		excerpt.Notes = append(excerpt.Notes, recording.Caveat)
	}
	if errors.Is(err, history.ErrNone) {
		return excerpt, trouble
	}
	if trouble != nil {
		excerpt.Notes = append(excerpt.Notes, "new flows are missing, since "+trouble.Error())
	}
	return excerpt, err
}

// drops returns the daemon's own. While flows are recorded, the first answer begins with those of earlier daemons.
func (n Node) drops(ctx context.Context, after int64) ([]status.Drop, error) {
	daemon := local.Client{DataDir: n.DataDir}
	drops, err := local.Get[[]status.Drop](ctx, daemon, fmt.Sprint(status.DropsPath, "?after=", after))
	if err != nil || after != 0 {
		return drops, err
	}
	recording, err := local.Get[status.Recording](ctx, daemon, status.FlowsPath)
	if err != nil || recording.Failure != "" {
		return drops, nil
	}
	excerpt, err := history.Read(owned.FlowsDir(n.DataDir), status.FlowQuery{
		Until: recording.Started, Verdicts: []status.Verdict{status.Denied, status.DryRun},
	})
	if err != nil && !errors.Is(err, history.ErrNone) {
		return nil, err
	}
	flows, err := excerpt.Flows()
	for _, flow := range flows {
		judged := flow.To
		if flow.Direction == "egress" {
			judged = flow.From
		}
		if flow.NotCounted == "" && flow.Connections > 0 && judged.Node == flow.Node { // else it is another node's drop
			drops = append(drops, flow.AsDrop())
		}
	}
	slices.SortStableFunc(drops, func(a, b status.Drop) int { return a.Time.Compare(b.Time) })
	return drops, err
}
