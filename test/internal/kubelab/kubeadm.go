package kubelab

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/podway/podway/internal/lab"
)

//go:embed kubeadm.yaml
var kubeadmConfig string

// StartKubeadm returns an IPv4 cluster that "kubeadm init" made on node1 and "kubeadm join" added node3 to. It has
// kubeadm's kube-proxy and CoreDNS, and no pod network. Control runs etcd, and is the administrator's machine.
func StartKubeadm(t lab.T) *Cluster {
	t.Helper()
	c := newCluster(t, Options{Stack: lab.IPv4, PodCIDRs: lab.Prefixes("10.244.0.0/16")})
	first, worker := c.Nodes[0], c.Nodes[2]
	c.Nodes = []*Node{first, worker}
	c.APIServer = "https://" + first.Addrs[0].String() + ":6443"

	// conda-forge's etcd is too old for the static pod that kubeadm would write.
	const etcd = "http://192.168.0.10:2379"
	c.serve("etcd", "--data-dir=etcd", "--logger=zap", "--log-level=error",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd)
	for _, n := range c.Nodes {
		n.Sysctl("ipv4/ip_forward", "1") // kubeadm asks for it
		n.boot()
		n.startContainerd(debianContainerd(t))
	}
	c.describeOnFailure()
	first.loadImages("images", "images/kubeadm-node", "images/kubeadm-control-plane")
	worker.loadImages("images", "images/kubeadm-node")

	version := strings.TrimSpace(first.Shell("kubeadm version --output=short"))
	config := strings.NewReplacer("$VERSION", version, "$ETCD", etcd, "$PODS", Join(c.PodCIDRs)).Replace(kubeadmConfig)
	first.kubeadm("kubeadm init --ignore-preflight-errors=ExternalEtcdVersion --config " +
		first.file("kubeadm.yaml", config+kubeletSettings))
	worker.kubeadm(strings.TrimSpace(first.Shell(
		withoutProxy + "kubeadm token create --print-join-command 2>/dev/null")))

	c.Kubeconfig = c.write(filepath.Join(c.Dir, "kubeconfig"), []byte(first.Shell("cat /etc/kubernetes/admin.conf")))
	c.client = HTTPClient(c.Control, []byte(first.Shell("cat /etc/kubernetes/pki/ca.crt")), "")
	c.Kubectl("create", "serviceaccount", "lab")
	c.Kubectl("create", "clusterrolebinding", "lab", "--clusterrole=cluster-admin", "--serviceaccount=default:lab")
	c.token = strings.TrimSpace(c.Kubectl("create", "token", "lab"))
	// conda-forge's CoreDNS is too old for one option in kubeadm's config.
	corefile := c.Kubectl("get", "--namespace=kube-system", "configmap/coredns", "--output=jsonpath={.data.Corefile}")
	corefile = regexp.MustCompile(`(?m)^ *disable .*$`).ReplaceAllString(corefile, "")
	c.Kubectl("patch", "--namespace=kube-system", "configmap/coredns",
		fmt.Sprintf(`--patch={"data":{"Corefile":%q}}`, corefile))
	c.awaitNodes()
	return c
}

// debianContainerd returns the config that Debian ships, with the two settings that a nested containerd needs.
func debianContainerd(t lab.T) string {
	const section = `[plugins."io.containerd.grpc.v1.cri"]` + "\n"
	shipped, err := os.ReadFile("/etc/containerd/config.toml")
	lab.Must(t, "reading containerd's config", err)
	if !strings.Contains(string(shipped), `bin_dir = "/usr/lib/cni"`) {
		t.Fatalf("/etc/containerd/config.toml is not the one that Debian ships:\n%s", shipped)
	}
	return strings.Replace(string(shipped), section, section+nestedContainerd, 1)
}

// withoutProxy keeps kubeadm from copying this machine's proxy settings into the control plane.
const withoutProxy = `env -i PATH="$PATH" `

// kubeadm runs one of its commands. The node has no systemd, so this starts the kubelet as kubeadm's unit would.
func (n *Node) kubeadm(command string) {
	n.c.t.Helper()
	ended := make(chan error, 1)
	go func() {
		_, err := n.TryShell(withoutProxy + command)
		ended <- err
	}()
	var flags string
	Await(n.c.t, "kubeadm has configured the kubelet of "+n.Name, func() (err error) {
		if len(ended) > 0 {
			n.c.t.Fatalf("kubeadm ended early: %v", <-ended)
		}
		flags, err = n.TryShell(
			`cd /var/lib/kubelet; test -e config.yaml; . kubeadm-flags.env; echo "$KUBELET_KUBEADM_ARGS"`)
		return err
	})
	n.service("kubelet", append(strings.Fields(flags), "--config=/var/lib/kubelet/config.yaml",
		"--kubeconfig=/etc/kubernetes/kubelet.conf",
		"--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf")...)
	lab.Must(n.c.t, "running kubeadm on "+n.Name, <-ended)
}
