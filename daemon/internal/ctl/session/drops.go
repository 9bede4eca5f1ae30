package session

import "github.com/podway/podway/daemon/internal/report/status"

// Drops takes the Time of the last drop that is known already, in Unix nanoseconds, or 0.
const Drops Op[int64, []status.Drop] = "drops"
