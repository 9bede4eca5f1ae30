package kubelab

import (
	"cmp"
	"fmt"
	"os"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
)

// CRIO is a folder with CRI-O's programs crio and pinns. If it is set, Start runs CRI-O in place of containerd.
var CRIO = os.Getenv("PODWAY_LAB_CRIO")

const crioSocket = "/run/crio/crio.sock"

func (n *Node) startCRIO() {
	// CRI-O finds an image by a short name such as tester:lab only where one registry is searched.
	n.Shell(`echo 'unqualified-search-registries = ["localhost"]' >/etc/containers/registries.conf
	for archive in "$PODWAY_LAB_DIR"/images/*.tar; do
		name=$(tar -xOf "$archive" index.json | grep -oP 'ref.name": *"[^"]*/\K[^"]*')
		skopeo --tmpdir=/run copy "oci-archive:$archive" "containers-storage:localhost/$name"
	done`)
	n.service("crio", "--config="+n.file("crio.conf", fmt.Sprintf(`
[crio.runtime]
log_level = "warn"
default_runtime = "runc"
cgroup_manager = "cgroupfs"
irqbalance_config_restore_file = "disable"
[crio.runtime.runtimes.runc]
monitor_cgroup = "pod"
[crio.image]
pause_image = "localhost/pause:lab"
pause_command = ""
[crio.network]
network_dir = %q
plugin_dirs = [%q]
`, cmp.Or(n.c.CNIConfDir, owned.CNIConfDir), cmp.Or(n.c.CNIBinDir, owned.CNIBinDir))))
	n.awaitCRIO()
}

// RestartCRIO stops CRI-O as its package's upgrade would, and returns once the next has restored its pods.
func (n *Node) RestartCRIO() {
	n.c.t.Helper()
	// Like systemd, it kills a CRI-O that does not end.
	n.Shell(fmt.Sprintf(`pid=$(<%s/crio.pid); kill $pid
		while kill -0 $pid; do sleep 0.1; ((SECONDS < 10)) || kill -KILL $pid || true; done`, n.Dir))
	n.awaitCRIO()
}

func (n *Node) awaitCRIO() {
	lab.Eventually(n.c.t, "CRI-O runs on "+n.Name, func() error {
		_, err := n.TryShell("crio status info")
		return err
	})
}

// crashCRIO is a script after which CRI-O starts as after a reboot: with no container, namespace or file in /run.
func (n *Node) crashCRIO() string {
	return fmt.Sprintf(`
mv %[1]s/crio.args %[1]s/crio.off; kill -KILL "$(<%[1]s/crio.pid)"
for container in $(runc list --quiet); do runc delete --force "$container" || true; done
for path in /run/{netns,ipcns,utsns}/* /run/containers/storage/*/*/userdata/shm; do umount --lazy "$path" || true; done
rm -rf /run/{netns,ipcns,utsns}/* /run/{containers,crio}
mv %[1]s/crio.off %[1]s/crio.args`, n.Dir)
}
