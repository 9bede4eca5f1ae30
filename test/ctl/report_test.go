package ctl

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func unpack(t *testing.T, archive string) map[string]string {
	t.Helper()
	plain, err := gzip.NewReader(strings.NewReader(archive))
	lab.Must(t, "opening the archive", err)
	files := map[string]string{}
	for reader := tar.NewReader(plain); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		lab.Must(t, "reading the archive", err)
		content, err := io.ReadAll(reader)
		lab.Must(t, "reading "+header.Name, err)
		files[path.Base(header.Name)] = string(content)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	lab.Must(t, "reading", err)
	return string(data)
}

func TestReportHoldsTheStateAndNoSecret(t *testing.T) {
	t.Parallel()
	c := fileCluster(t, lab.DualStack)
	n := c.Nodes[0]
	const token, ipv6Secret = "sesame-token", "2001:0db8:5ec2:e700:5ec2:e700:5ec2:e700"
	write(t, filepath.Join(n.ConfDir, "ZZZ-istio-cni-kubeconfig"), "token: "+token)
	write(t, filepath.Join(n.DataDir, "token"), token)
	n.Sysctl("ipv6/conf/eth0/stable_secret", ipv6Secret)
	c.Start("--encryption", "wireguard")
	n.AddPod("shop/web")
	_ = n.Daemon.Stop(syscall.SIGTERM)
	write(t, n.Conflist(), `{"plugins": [{"type": "istio-cni", "k8s_auth_token": "`+token+`"}]}`)
	c.StartDaemon(n, "--encryption", "wireguard")
	n.WaitReady()
	key := strings.TrimSpace(read(t, filepath.Join(n.DataDir, "wireguard.key")))

	file := filepath.Join(t.TempDir(), "r.tar.gz")
	c.ctl("report", "--node", "node1", file).want(0, "Wrote "+file)
	c.ctl("report", "--node", "node1", file).want(1, "exists")
	files := unpack(t, read(t, file))
	for name, words := range map[string][]string{
		"status.json": {"publicKey"}, "peers.json": {"node3"}, "leases.json": {"10.244.1.2", "web"},
		"plugin-calls.json": {"ADD", "shop/web"},
		"node.json":         {"10.244.1.0/24"}, "cni.txt": {"istio-cni", "ZZZ"},
		"links.txt":    {"pw-wg", "192.168.1.11/24"},
		"versions.txt": {"Linux"},
		"routes.txt":   {"unreachable 10.244.1.0/24", "table 11200 proto 112"},
		"rules.txt":    {"from fd00:10:244:1::/64", "lookup 11200"},
		"nftables.txt": {`table "podway-pods"`, "masq", `set "nodes4"`, "c0a8010c"},
		"sysctls.txt":  {"ipv4/ip_forward = 1"},
	} {
		if !testkit.ContainsAll(files[name], words...) {
			t.Errorf("%s lacks some of %q:\n%s", name, words, files[name])
		}
	}
	if text := files["errors.txt"]; text != "" {
		t.Errorf("some could not be read:\n%s", text)
	}
	for name, content := range files {
		for _, secret := range []string{key, token, ipv6Secret} {
			if strings.Contains(content, secret) {
				t.Errorf("%s holds the secret %s", name, secret)
			}
		}
	}

	_ = n.Daemon.Stop(syscall.SIGKILL)
	files = unpack(t, onNode(t, n, "report", "-", "--cni-conf-dir", n.ConfDir).out)
	if !strings.Contains(files["errors.txt"], "podwayd does not answer") ||
		!strings.Contains(files["routes.txt"], "10.244.1.2/32") {
		t.Errorf("without the daemon, the errors are %q and the routes %q", files["errors.txt"], files["routes.txt"])
	}
}
