package enforce

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// tableCopy keeps the rules a second time, in a table that belongs to this
// process. "flush ruleset" passes that by, so no pod is open while the plain
// table is written again. The plain table is still needed, since the copy ends
// with the daemon; one that persisted could not be removed by an older release.
type tableCopy struct {
	// writer is nil if there is to be no copy.
	writer *nft.Writer
	// err is why there is no copy. The kernel removes one whose writer failed, so it is never stale.
	err error
}

func (c *tableCopy) apply(want nft.Table) {
	if c.writer == nil {
		return
	}
	want.Chains = slices.Clone(want.Chains)
	for i, chain := range want.Chains {
		if chain.Hook != nil {
			later := *chain.Hook
			later.Priority += owned.PolicyCopyDelay
			want.Chains[i].Hook = &later
		}
	}
	want.Chains = append(want.Chains, sourceCheck())
	_, err := c.writer.Apply(want)
	if errors.Is(err, nft.ErrNoOwner) {
		slog.Info("before Linux 5.12, a flush of the ruleset lifts NetworkPolicy until the rules are written again")
		c.remove()
		c.writer = nil
		return
	}
	c.note(err)
}

func (c *tableCopy) update(remove, add []nft.Member) {
	if c.writer != nil && c.err == nil {
		c.note(c.writer.Update(remove, add))
	}
}

func (c *tableCopy) note(err error) {
	c.err = nil
	if err != nil {
		c.writer.Close()
		c.err = fmt.Errorf("a flush of the ruleset would lift NetworkPolicy for a moment: %w", err)
	}
}

func (c *tableCopy) remove() {
	if c.writer != nil {
		c.writer.Close()
	}
	c.err = nil
}
