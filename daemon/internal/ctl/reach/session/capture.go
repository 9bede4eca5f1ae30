package session

import (
	"github.com/podway/podway/daemon/internal/ctl/observe/capture"
	"github.com/podway/podway/daemon/internal/report/status"
)

// The operations of a capture, which ends with the session.
const (
	// OpenCapture takes a pod as capture.Find does.
	OpenCapture Op[string, status.Lease] = "open-capture"
	ReadCapture Op[None, capture.Chunk]  = "read-capture"
)
