package takeover

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/internal/atomicfile"
)

// This is the file as 0.2.0 wrote it.
const storedRecord = `{"version": 1, "node": "a", "layout": {"network": "cbr0", "bridge": "br9", "ipamDir": "/i",
	"delegateDir": "/d", "subnetFile": "/s"}, "ranges": ["10.244.1.0/24"], "own": {"prefix": "p", "backend": "vxlan",
	"v4": {"public": "192.0.2.1", "vni": 7, "mac": [2, 0, 0, 0, 0, 1]}}, "settings": {"port": 8599},
	"sources": ["10.0.0.1"], "mtu": 1400, "fenced": true}`

func TestAStoredRecordGivesItsNetworkAndItsTunnel(t *testing.T) {
	dataDir := t.TempDir()
	if driver := recordedDriver(dataDir); driver != nil {
		t.Fatalf("an empty folder gave %s", driver.Name)
	}
	path := filepath.Join(dataDir, "flannel", recordName)
	if _, err := atomicfile.Write(path, []byte(storedRecord), 0o644); err != nil {
		t.Fatal(err)
	}
	records, err := openRecord(dataDir, recordedDriver(dataDir))
	if err != nil {
		t.Fatal(err)
	}
	r := records.get()
	tunnel := r.tunnels(&cluster.Node{Ranges: r.Ranges})[0]
	got := fmt.Sprintln(r.Layout.Bridge, r.Fenced, tunnel.name, tunnel.source, tunnel.port, tunnel.mtu)
	if want := "br9 true flannel.7 10.0.0.1 8599 1400\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
}
