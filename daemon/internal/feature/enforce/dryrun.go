package enforce

import (
	"fmt"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// newDryRunTable returns a table that logs and passes what its rules refuse. It
// belongs to this process, as nobody else reads the log, and so needs no repair.
func newDryRunTable() *table {
	return &table{writer: nft.NewOwnedWriter(owned.PolicyDryRunTable), dryRun: true}
}

// tryOut writes the rules of a dry run, or removes them. A failure holds up no pod.
func (r *reconciler) tryOut(elements policy.Elements) error {
	program := r.compiled.dryRun
	if program == nil {
		r.endDryRun()
		return nil
	}
	_, err := r.dryRunTable.apply(program, elements, nil)
	if err != nil {
		return fmt.Errorf("what the dry run would refuse is not shown; it needs Linux 5.12: %w", err)
	}
	return nil
}

func (r *reconciler) endDryRun() {
	r.dryRunTable.writer.Close()
	r.dryRunTable = newDryRunTable()
}
