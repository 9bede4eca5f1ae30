package feature

import (
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// DropsNotShown means that refused packets are not logged, or that the log is not read.
const DropsNotShown problem.Kind = "DropsNotShown"

// Refusal is what the rules say of a packet that they send to owned.DropLogGroup.
type Refusal struct {
	Direction policy.Direction
	DryRun    bool
}

// Prefix is the refusal as the log's prefix.
func (r Refusal) Prefix() string {
	if r.DryRun {
		return r.Direction.String() + " dry-run"
	}
	return r.Direction.String()
}
