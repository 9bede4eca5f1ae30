package kubelab

import (
	"cmp"
	_ "embed"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
)

//go:embed node.sh
var nodeScript []byte

// Node is a machine with its own network, files, processes and cgroups.
type Node struct {
	*lab.Host
	Addrs []netip.Addr
	// Far is true behind the router.
	Far bool
	// Dir holds the node's configuration and logs. Its path is the same inside the node.
	Dir string

	c   *Cluster
	pid int // a process in the node's namespaces
}

// Object returns the Node as the API server has it.
func (n *Node) Object() (corev1.Node, error) { return Get[corev1.Node](n.c, "/api/v1/nodes/"+n.Name) }

// Enter returns the words that run a command inside the node.
func (n *Node) Enter() []string {
	return []string{
		"nsenter", fmt.Sprint("--target=", n.pid), "--mount", "--net", "--uts", "--ipc",
		fmt.Sprintf("--pid=/proc/%d/ns/pid_for_children", n.pid),
	}
}

// TryShell runs a shell script inside the node and returns all that it printed.
func (n *Node) TryShell(script string) (string, error) {
	words := append(n.Enter(), "bash", "-ec", script)
	return n.Try(words[0], words[1:]...)
}

// Shell is TryShell for a script that must succeed.
func (n *Node) Shell(script string) string {
	n.c.t.Helper()
	out, err := n.TryShell(script)
	lab.Must(n.c.t, "running", err)
	return out
}

func (n *Node) file(name, content string) string {
	return n.c.write(filepath.Join(n.Dir, name), []byte(content))
}

// service starts a program under the node's supervisor, or restarts it with new arguments.
func (n *Node) service(program string, args ...string) {
	n.c.t.Helper()
	path := filepath.Join(n.Dir, program)
	pid, notRunning := os.ReadFile(path + ".pid")
	_, err := atomicfile.Write(path+".args", []byte(strings.Join(args, "\n")+"\n"), 0o600)
	lab.Must(n.c.t, "starting "+program, err)
	if notRunning == nil {
		n.Shell("kill -KILL " + string(pid))
	}
}

func (n *Node) boot() {
	lab.Must(n.c.t, "making the node's folder", os.Mkdir(n.Dir, 0o755))
	process := n.Start(exec.Command("bash", n.file("node.sh", string(nodeScript)), "boot", n.Name, n.Dir))
	n.pid = process.PID()
	lab.Eventually(n.c.t, n.Name+" has booted", func() error {
		if process.Exited() {
			n.c.t.Fatalf("%s did not boot: %s", n.Name, process.Output())
		}
		_, err := os.Stat(filepath.Join(n.Dir, "booted"))
		return err
	})
}

const containerdSocket = "/run/containerd/containerd.sock"

// nestedContainerd is what containerd's CRI section needs on a machine that is not its own.
const nestedContainerd = `
  restrict_oom_score_adj = true
  disable_apparmor = true
`

// containerdConfig has a format that containerd v2 reads too.
func (c *Cluster) containerdConfig() string {
	return fmt.Sprintf(`version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "pause:lab"%s
[plugins."io.containerd.grpc.v1.cri".cni]
  conf_dir = %q
  bin_dir = %q
`, nestedContainerd, cmp.Or(c.CNIConfDir, owned.CNIConfDir), cmp.Or(c.CNIBinDir, owned.CNIBinDir))
}

func (n *Node) startContainerd(config string) {
	n.service("containerd", "--log-level=warn", "--config="+n.file("containerd.toml", config))
}

// loadImages imports the archives in some of the folders that scripts/lab-images wrote.
func (n *Node) loadImages(folders ...string) {
	lab.Eventually(n.c.t, "containerd runs on "+n.Name, func() error {
		_, err := n.TryShell("test -S " + containerdSocket)
		return err
	})
	for _, folder := range folders {
		n.Shell(`for archive in "$PODWAY_LAB_DIR"/` + folder +
			`/*.tar; do ctr -n k8s.io images import "$archive"; done`)
	}
}

// RestartKubelet starts the kubelet again, which then registers a Node that was deleted.
func (n *Node) RestartKubelet() { n.startKubelet() }

// kubeletSettings are those that every kubelet in the lab needs.
const kubeletSettings = `
nodeStatusUpdateFrequency: 2s
# The machine is not the kubelet's to tune or to clean.
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
failCgroupV1: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
localStorageCapacityIsolation: false
`

func (n *Node) startKubelet() {
	n.file("kubeconfig", string(n.c.kubeconfig()))
	n.file("cert.pem", string(n.c.cert))
	n.file("key.pem", string(n.c.key))
	socket := containerdSocket
	if CRIO != "" {
		socket = crioSocket
	}
	n.service("kubelet", "--kubeconfig="+n.Dir+"/kubeconfig", "--node-ip="+Join(n.Addrs),
		"--config="+n.file("kubelet.yaml", fmt.Sprintf(`
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
tlsCertFile: cert.pem
tlsPrivateKeyFile: key.pem
clusterDomain: cluster.local
clusterDNS: [%q]
containerRuntimeEndpoint: unix://%s
allowedUnsafeSysctls: [net.ipv4.ip_forward, net.ipv6.conf.all.forwarding]
`, n.c.dnsAddr(), socket)+kubeletSettings))
}

// StopProxy ends kube-proxy on every node, and leaves its rules.
func (c *Cluster) StopProxy() {
	for _, n := range c.Nodes {
		n.Shell(fmt.Sprintf(`rm %[1]s.args; kill "$(<%[1]s.pid)"; rm %[1]s.pid`, filepath.Join(n.Dir, "kube-proxy")))
	}
}

// StartProxy runs kube-proxy on every node, in place of one that runs in another mode.
func (c *Cluster) StartProxy(mode ProxyMode) {
	if mode == NoProxy {
		for _, n := range c.Nodes { // as kubeadm records the API server's address
			n.Shell("install -D -m 600 " + n.Dir + "/kubeconfig /etc/kubernetes/kubelet.conf")
		}
		return
	}
	c.t.Helper()
	for _, n := range c.Nodes {
		n.service("kube-proxy", "--kubeconfig="+n.Dir+"/kubeconfig", "--proxy-mode="+string(mode),
			"--cluster-cidr="+Join(c.PodCIDRs),
			"--conntrack-max-per-core=0", "--oom-score-adj=0", "--iptables-min-sync-period=100ms")
	}
	for _, n := range c.Nodes {
		client := HTTPClient(n.Host, nil, "")
		Await(c.t, fmt.Sprintf("kube-proxy runs in %s mode on %s", mode, n.Name), func() error {
			running, err := Fetch(client, "http://127.0.0.1:10249/proxyMode")
			if err == nil && running != string(mode) {
				return fmt.Errorf("its mode is %s", running)
			}
			return err
		})
	}
}
