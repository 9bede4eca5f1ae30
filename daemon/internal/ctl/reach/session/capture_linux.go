package session

import (
	"context"
	"errors"

	"github.com/podway/podway/daemon/internal/ctl/observe/capture"
	"github.com/podway/podway/daemon/internal/ctl/reach/local"
	"github.com/podway/podway/daemon/internal/report/status"
)

// handleCapture serves one capture, which ends with ctx.
func (n Node) handleCapture(ctx context.Context, s *server) {
	var tap *capture.Tap
	handle(s, OpenCapture, func(pod string) (status.Lease, error) {
		if tap != nil {
			return status.Lease{}, errors.New("a capture is open already")
		}
		leases, err := local.ReadLeases(n.DataDir)
		if err != nil {
			return status.Lease{}, err
		}
		lease, err := capture.Find(leases, pod)
		if err != nil {
			return lease, err
		}
		tap, err = capture.Open(lease.Link)
		if err == nil {
			context.AfterFunc(ctx, tap.Close)
		}
		return lease, err
	})
	handle(s, ReadCapture, func(None) (capture.Chunk, error) {
		if tap == nil {
			return capture.Chunk{}, errors.New("no capture is open")
		}
		return tap.Read()
	})
}
