package fastpath

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/owned"
)

// relaxConntrack lets conntrack follow a TCP flow of which it sees only the ends.
func (p *Path) relaxConntrack() error {
	for _, key := range owned.FastPathSysctls() {
		path := filepath.Join(p.sysctlDir, key)
		if value, err := os.ReadFile(path); err == nil && string(value) == "1\n" {
			continue
		}
		if err := os.WriteFile(path, []byte("1\n"), 0o644); err != nil {
			return fmt.Errorf("TCP stays on the normal path: %w", err)
		}
	}
	return nil
}

func hasForeignMark(f conntrack.Flow) bool { return f.Mark&^(owned.ConnMarkFastPath|egressBits) != 0 }

// isClosed says that the programs have carried a connection's RST or both of its FINs.
func isClosed(f conntrack.Flow) bool {
	const bothFINs, reset = 3 << owned.ConnMarkClosingShift, 4 << owned.ConnMarkClosingShift // as in bpf/entry.h
	ours := f.Mark&owned.ConnMarkGrant != 0 && !hasForeignMark(f)
	return ours && (f.Mark&bothFINs == bothFINs || f.Mark&reset != 0)
}

// forgetClosed deletes the entries of connections whose end conntrack may not have seen.
func forgetClosed() error {
	table, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	return table.Delete(isClosed)
}

// renewCarried makes the entries of carried connections again, so that conntrack learns their sequence numbers
// afresh. It would never catch up with them otherwise, and would keep each entry for only five idle minutes.
func (p *Path) renewCarried() error {
	table, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	if _, err := p.table.Apply(holding()); err != nil {
		return err
	}
	_, err = table.Pin(func(f conntrack.Flow) bool {
		return f.Mark&owned.ConnMarkCarried != 0 && !hasForeignMark(f) && !isClosed(f)
	})
	return err
}

// holding returns the table for while entries are made again.
func holding() nft.Table {
	return nft.Table{Chains: []nft.Chain{{
		Name: "hold", Hook: nft.FilterHook(nft.Prerouting, owned.PriorityPin), Rules: []nft.Rule{nft.HoldSegments()},
	}}}
}

// sweeper makes room in a conntrack table that is nearly full. The kernel then drops the
// entries of closed connections early, but it does not know of those that closed on the fast path.
type sweeper struct{ sysctls sysctl.Dir }

// Sync looks at the table's size every second. A sweep that leaves the table crowded is not soon repeated.
func (s sweeper) Sync(context.Context, bool) (reconcile.Result, error) {
	result := reconcile.Result{Again: time.Second}
	if !s.isCrowded() {
		return result, nil
	}
	if err := forgetClosed(); err != nil {
		return result, fmt.Errorf("making room in the conntrack table: %w", err)
	}
	if s.isCrowded() {
		result.Again = 10 * time.Second
	}
	return result, nil
}

// isCrowded says that the table is more than three quarters full.
func (s sweeper) isCrowded() bool {
	count, _ := strconv.Atoi(s.sysctls.Get("netfilter/nf_conntrack_count"))
	limit, _ := strconv.Atoi(s.sysctls.Get("netfilter/nf_conntrack_max"))
	return limit > 0 && count > limit/4*3
}
