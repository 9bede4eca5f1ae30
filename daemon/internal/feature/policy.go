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
	// Relayed says that this node refused to relay another node's connection: see policy.Denial.
	Relayed bool
}

// Prefix is the refusal as the log's prefix.
func (r Refusal) Prefix() string {
	prefix := r.Direction.String()
	if r.Relayed {
		prefix += " relayed"
	}
	if r.DryRun {
		prefix += " dry-run"
	}
	return prefix
}
