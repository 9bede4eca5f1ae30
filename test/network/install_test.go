package network

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func oneNode(t *testing.T) (*testkit.Cluster, *lab.Node) {
	site := lab.NewSite(t, lab.DualStack)
	n := site.AddNode(site.Near)
	return testkit.NewFileCluster(t, site), n
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	lab.Must(t, "reading", err)
	return data
}

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	lab.Must(t, "making a folder", os.MkdirAll(filepath.Dir(path), 0o755))
	lab.Must(t, "writing", os.WriteFile(path, data, 0o755))
}

type conflist struct {
	CNIVersion  string            `json:"cniVersion"`
	CNIVersions []string          `json:"cniVersions,omitempty"`
	Name        string            `json:"name"`
	Plugins     []json.RawMessage `json:"plugins"`
}

func readConflist(t *testing.T, n *lab.Node) (list conflist) {
	t.Helper()
	lab.Must(t, "decoding the conflist", json.Unmarshal(read(t, n.Conflist()), &list))
	return list
}

func TestMeshPluginStaysAndAnUnchangedConfigIsNotRewritten(t *testing.T) {
	t.Parallel()
	c, n := oneNode(t)
	c.Start()
	list := readConflist(t, n)
	if list.CNIVersion != "1.0.0" || len(list.CNIVersions) > 0 ||
		len(list.Plugins) != 1 ||
		!testkit.ContainsAll(string(list.Plugins[0]), `"portMappings": true`, `"bandwidth": true`, `"ips": true`) {
		t.Fatalf("the conflist is %s", read(t, n.Conflist()))
	}
	lab.Must(t, "stopping", n.Daemon.Stop(syscall.SIGTERM))
	list.Plugins = append(list.Plugins, json.RawMessage(`{"type":"istio-cni","log_level":"info"}`))
	edited, _ := json.Marshal(list)
	write(t, n.Conflist(), edited)
	restart(c, n)
	if got := read(t, n.Conflist()); !bytes.Equal(got, edited) {
		t.Errorf("a restart rewrote the conflist as %s", got)
	}
	restart(c, n, "--mtu", "1300")
	if got := readConflist(t, n).Plugins; len(got) != 2 || !bytes.Contains(got[0], []byte("1300")) ||
		!bytes.Contains(got[1], []byte("istio-cni")) {
		t.Errorf("after a change of MTU the plugins are %s", got)
	}
}

func TestPluginIsReplacedWhileItRuns(t *testing.T) {
	t.Parallel()
	c, n := oneNode(t)
	path, current := filepath.Join(n.BinDir, "podway"), read(t, testkit.Bin("podway"))
	older := append(bytes.Clone(current), "older"...)
	write(t, path, older)
	write(t, filepath.Join(n.BinDir, "loopback"), older)
	running := exec.Command(path)
	running.Env = []string{
		"CNI_COMMAND=ADD", "CNI_CONTAINERID=c", "CNI_NETNS=/none", "CNI_IFNAME=eth0", "CNI_PATH=/none",
	}
	// It waits for its config. Starting is retried, as a child forked meanwhile can hold the file open.
	lab.Eventually(t, "the old plugin runs", func() error {
		cmd := exec.Command(running.Path)
		cmd.Env = running.Env
		_, _ = cmd.StdinPipe()
		running = cmd
		return cmd.Start()
	})
	defer func() { _ = running.Process.Kill(); _ = running.Wait() }()
	if _, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		t.Fatal("the binary is not busy, so this test shows nothing")
	}
	c.Start()
	for _, name := range []string{"podway", "loopback"} {
		if !bytes.Equal(read(t, filepath.Join(n.BinDir, name)), current) {
			t.Errorf("%s was not replaced", name)
		}
	}
	n.AddPod("pod")
}

func TestFilesOfOthersAreNamedAndNeverChanged(t *testing.T) {
	t.Parallel()
	c, n := oneNode(t)
	theirs, loopback := filepath.Join(n.ConfDir, "10-flannel.conflist"), filepath.Join(n.BinDir, "loopback")
	write(t, theirs, []byte(`{"name":"cbr0","plugins":[{"type":"flannel"}]}`))
	write(t, loopback, []byte("theirs"))
	c.Start()
	testkit.WaitProblem(t, n, theirs)
	write(t, filepath.Join(n.ConfDir, "00-multus.conf"),
		[]byte(`{"type":"multus-shim","clusterNetwork":"/host/etc/cni/net.d/10-podway.conflist"}`))
	testkit.WaitWell(t, n)
	if !bytes.Contains(read(t, theirs), []byte("cbr0")) || string(read(t, loopback)) != "theirs" {
		t.Error("a file of another program was changed")
	}
}

func TestDeletedFilesComeBack(t *testing.T) {
	t.Parallel()
	c, n := oneNode(t)
	c.Start()
	for _, path := range []string{
		n.Conflist(), filepath.Join(n.BinDir, "podway"), filepath.Join(n.DataDir, "node.json"),
	} {
		lab.Must(t, "deleting", os.Remove(path))
		lab.Eventually(t, path+" is back", func() error { _, err := os.Stat(path); return err })
	}
}

func TestBrokenEditOfTheClusterFileKeepsTheLastGoodState(t *testing.T) {
	t.Parallel()
	c, pods := threeNodes(t)
	good := read(t, c.File)
	for _, broken := range [][2]string{
		{strings.Replace(string(good), "10.244.3.0/24", "10.244.3.7/24", 1), "write 10.244.3.0/24"}, {"", "no Node"},
	} {
		write(t, c.File, []byte(broken[0]))
		testkit.WaitProblem(t, c.Nodes[0], broken[1], "last good")
		lab.Must(t, "checking the promises", testkit.Promises(pods, lab.Patience))
	}
	write(t, c.File, good)
	testkit.WaitWell(t, c.Nodes[0])
}

func TestBadSettingsEndTheDaemonWithTheCauseAndChangeNothing(t *testing.T) {
	t.Parallel()
	c, n := oneNode(t)
	broken := filepath.Join(t.TempDir(), "broken.yaml")
	write(t, broken, []byte("kind: Node\nmetadata: {name: node1}\nspec: {podCIDRs: [banana]}\n"))
	base := fmt.Sprintf("timeout 60 %s --node-name node1 --cni-conf-dir %s --cni-bin-dir %s --data-dir %s "+
		"--cluster-file %s",
		testkit.Bin("podwayd"), n.ConfDir, n.BinDir, n.DataDir, c.File)
	for command, words := range map[string][]string{
		base + " --mode fast":                 {"--mode", `"fast"`, "auto|direct|vxlan"},
		base + " --service-cidr 10.96.0.1/12": {"--service-cidr", "write 10.96.0.0/12"},
		base + " --mtu 12":                    {"--mtu is 12"},
		base + " --kubeconfig x":              {"--cluster-file", "--kubeconfig"},
		base + " --cluster-file " + broken:    {"spec.podCIDRs", "banana", `"node1"`},
		"PODWAY_VXLAN_PORT=70000 " + base:     {"PODWAY_VXLAN_PORT", "70000"},
	} {
		if out, err := n.Try("sh", "-c", command); err == nil || strings.Count(out, "\n") != 1 ||
			!testkit.ContainsAll(out, words...) {
			t.Errorf("%s printed %q, want one line with %q", command, out, words)
		}
	}
	if entries, _ := os.ReadDir(filepath.Dir(n.DataDir)); len(entries) > 0 ||
		strings.Contains(n.Sh("ip link; nft list ruleset"), "pw") {
		t.Errorf("the node was changed; its folders are %v", entries)
	}
}

func TestStateOfANewerReleaseIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	c, n := oneNode(t)
	path := filepath.Join(n.DataDir, "node.json")
	write(t, path, []byte(`{"version":99}`))
	c.StartDaemon(n)
	if err := n.Daemon.Stop(syscall.Signal(0)); err == nil || !strings.Contains(n.Daemon.Output(), "newer Podway") ||
		string(read(t, path)) != `{"version":99}` {
		t.Errorf("the daemon ended with %v and said %q", err, n.Daemon.Output())
	}
}
