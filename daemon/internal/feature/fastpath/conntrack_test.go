package fastpath

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/internal/lab"
)

// The table's limit is the machine's, so the sweeper reads it from a folder of the test's.
func TestACrowdedTableLosesOnlyItsClosedConnections(t *testing.T) {
	r := newRig(t)
	p := r.start()
	dial := func() *lab.Session {
		s, err := r.pods[0].Dial(lab.TCP, services[0], lab.Patience)
		lab.Must(t, "dialling", err)
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
	r.open(p, lab.TCP, 0)
	open, closed := dial(), dial()
	lab.Must(t, "closing", closed.Finish(lab.Patience))

	dir := t.TempDir()
	lab.Must(t, "making a folder", os.Mkdir(filepath.Join(dir, "netfilter"), 0o755))
	sweepAt := func(count string) (hasOpen, hasClosed bool) {
		for name, value := range map[string]string{"count": count, "max": "1000"} {
			path := filepath.Join(dir, "netfilter/nf_conntrack_"+name)
			lab.Must(t, "writing a setting", os.WriteFile(path, []byte(value), 0o644))
		}
		lab.Must(t, "sweeping", r.Do(func() error {
			_, err := sweeper{sysctl.Dir(dir)}.Sync(t.Context(), false)
			return err
		}))
		entries := r.Run("conntrack", "-L")
		has := func(s *lab.Session) bool {
			_, port, _ := strings.Cut(s.LocalAddr().String(), ":")
			return strings.Contains(entries, "sport="+port+" dport=80 ")
		}
		return has(open), has(closed)
	}
	if hasOpen, hasClosed := sweepAt("700"); !hasOpen || !hasClosed {
		t.Errorf("with room in the table, the open entry is there: %v, and the closed one: %v", hasOpen, hasClosed)
	}
	lab.Eventually(t, "a crowded table has only the open entry", func() error {
		if hasOpen, hasClosed := sweepAt("800"); !hasOpen || hasClosed {
			return fmt.Errorf("the open entry is there: %v, and the closed one: %v", hasOpen, hasClosed)
		}
		return nil
	})
}
