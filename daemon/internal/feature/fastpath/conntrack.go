package fastpath

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/podway/podway/internal/kernel/conntrack"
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

// forgetClosed deletes the entries of connections whose end conntrack has not
// seen. With no program to end them, a new connection on the same ports would pass as established.
func forgetClosed() error {
	const bothFINs, reset = 3 << owned.ConnMarkClosingShift, 4 << owned.ConnMarkClosingShift // as in bpf/flow.h
	table, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	return table.Delete(func(f conntrack.Flow) bool {
		ours := f.Mark&owned.ConnMarkGrant != 0 && f.Mark&^(owned.ConnMarkGrant|owned.ConnMarkClosing) == 0
		return ours && (f.Mark&bothFINs == bothFINs || f.Mark&reset != 0)
	})
}
