package session

import "github.com/podway/podway/daemon/internal/report/status"

// The operations of an incident. Isolate and UndoIsolate need no daemon.
const (
	Isolate Op[status.Ref, status.CutOff] = "isolate"
	// UndoIsolate answers whether the pod was isolated.
	UndoIsolate Op[status.Ref, bool]                        = "undo-isolate"
	Disconnect  Op[status.Disconnect, []status.Connections] = "disconnect"
)
