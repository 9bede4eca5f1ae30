package session

import (
	"context"
	"errors"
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

// recordsFlows reports whether the daemon runs with --flows.
func (n Node) recordsFlows(ctx context.Context) bool {
	_, err := local.Get[status.Recording](ctx, local.Client{DataDir: n.DataDir}, status.FlowsPath)
	return err == nil
}
