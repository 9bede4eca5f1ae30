package session

import (
	"context"
	"time"

	"github.com/podway/podway/daemon/internal/ctl/reach/local"
	"github.com/podway/podway/daemon/internal/feature/isolate"
	"github.com/podway/podway/daemon/internal/report/status"
)

func (n Node) handleIsolation(ctx context.Context, s *server) {
	// A daemon that does not answer reads the list of isolated pods when it starts, and once a minute.
	tellDaemon := func() {
		brief, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		_, _ = local.Post[[]status.CutOff](brief, local.Client{DataDir: n.DataDir}, status.IsolationPath, None{})
	}
	handle(s, Isolate, func(pod status.Ref) (status.CutOff, error) {
		isolator := isolate.NewIsolator(n.DataDir)
		defer isolator.Close()
		defer tellDaemon()
		return isolator.Isolate(pod)
	})
	handle(s, UndoIsolate, func(pod status.Ref) (bool, error) {
		isolator := isolate.NewIsolator(n.DataDir)
		defer isolator.Close()
		defer tellDaemon()
		return isolator.Undo(pod)
	})
}
