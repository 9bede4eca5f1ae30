package lab

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/podway/podway/internal/owned"
)

// HealthURL is where a daemon answers, inside its node.
const HealthURL = "http://127.0.0.1:9762"

// Node is a host with the folders that Podway needs. It answers on EchoPort.
type Node struct {
	*Host
	// Addrs are its InternalIPs and Ranges its pod ranges.
	Addrs  []netip.Addr
	Ranges []netip.Prefix

	ConfDir, BinDir, DataDir string
	// Daemon is the podwayd that was started last.
	Daemon *Process
}

// NewNode returns a node whose "eth0" is on a LAN, with strict reverse path filtering.
func NewNode(t T, name string, lan *LAN, addrs, ranges []netip.Prefix) *Node {
	t.Helper()
	dir := t.TempDir()
	n := &Node{
		Host: NewHost(t, name), Ranges: ranges,
		ConfDir: filepath.Join(dir, "net.d"), BinDir: filepath.Join(dir, "bin"), DataDir: filepath.Join(dir, "data"),
	}
	n.Sysctl("ipv4/conf/all/rp_filter", "1")
	n.Sysctl("ipv4/conf/default/rp_filter", "1")
	n.Sysctl("ipv4/ip_forward", "0") // inherited from the machine otherwise
	lan.Plug(n.Host, "eth0", addrs...)
	for _, addr := range addrs {
		n.Addrs = append(n.Addrs, addr.Addr())
	}
	n.Serve(EchoPort)
	return n
}

// Conflist is the path of the config that the daemon writes.
func (n *Node) Conflist() string { return filepath.Join(n.ConfDir, owned.Conflist) }

// StartDaemon runs podwayd with the node's name and folders, and more flags.
func (n *Node) StartDaemon(podwayd string, flags ...string) {
	n.t.Helper()
	args := []string{
		"--node-name", n.Name, "--cni-conf-dir", n.ConfDir, "--cni-bin-dir", n.BinDir, "--data-dir", n.DataDir,
	}
	n.Daemon = n.Start(exec.Command(podwayd, append(args, flags...)...))
}

// WaitConflist waits until the daemon has written its config, which lets pods start before it is ready.
func (n *Node) WaitConflist() {
	n.t.Helper()
	Eventually(n.t, n.Name+" has its conflist", func() error {
		_, err := os.Stat(n.Conflist())
		return err
	})
}

// WaitReady waits until the daemon has synced and written its config.
func (n *Node) WaitReady() {
	n.t.Helper()
	Eventually(n.t, "podwayd on "+n.Name+" is ready", func() error {
		if n.Daemon.Exited() {
			n.t.Fatalf("podwayd on %s ended: %s", n.Name, strings.TrimSpace(n.Daemon.Output()))
		}
		response, err := n.HTTP().Get(HealthURL + "/readyz")
		if err != nil {
			return err
		}
		_ = response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("/readyz says %s", response.Status)
		}
		return nil
	})
}

// DialContext connects from inside the namespace, to a literal address.
func (h *Host) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Do(func() (err error) {
		conn, err = (&net.Dialer{}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// HTTP returns a client that connects from inside the namespace.
func (h *Host) HTTP() *http.Client {
	return &http.Client{
		Timeout: 20 * time.Second, Transport: &http.Transport{DialContext: h.DialContext, DisableKeepAlives: true},
	}
}
