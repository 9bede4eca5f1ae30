package plugin

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

// hangRepair starts the daemon's repair, and returns once that is stuck with the table locked. The repair reads
// node.json under the lock, so a pipe in that file's place holds it there.
func (n *node) hangRepair() (resume func()) {
	path := nodestate.Path(n.dataDir)
	must(n.t, syscall.Mkfifo(path, 0o600))
	done := make(chan struct{})
	go func() {
		defer close(done)
		n.repair()
	}()
	pipe, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(n.t, err)
	must(n.t, os.Remove(path))
	return func() {
		must(n.t, pipe.Close())
		<-done
	}
}

// lockStore takes the lock that the daemon holds while it frees or mends a lease.
func (n *node) lockStore() (unlock func()) {
	folders, err := filepath.Glob(filepath.Join(n.dataDir, owned.StoreFolder, "networks", "*"))
	must(n.t, err)
	folder, err := os.Open(folders[0])
	must(n.t, err)
	must(n.t, syscall.Flock(int(folder.Fd()), syscall.LOCK_EX))
	return func() { must(n.t, folder.Close()) }
}

func TestCallsGoOnWhileTheDaemonHangsInARepair(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	dead, leaving, coming := n.newPod(), n.newPod(), n.newPod()
	for i, p := range []*pod{dead, leaving, coming} {
		p.extra["runtimeConfig"] = mappings(mapping("tcp", "", 8080+i, 7007))
	}
	must(t, dead.add())
	must(t, leaving.add())
	dead.die()

	resume := n.hangRepair() // which also holds the lock of the dead pod
	must(t, coming.add())
	unlock := n.lockStore()
	must(t, dead.call("DEL"))
	must(t, leaving.call("DEL"))
	must(t, n.status())
	if records := n.records(); len(records) != 1 {
		t.Errorf("one pod runs, and the records are %+v", records)
	}
	unlock()
	resume()

	n.repair() // the daemon has heard of the plugin's writes
	must(t, coming.call("CHECK"))
	must(t, coming.call("DEL"))
	n.wantEmpty()
}
