package testkit

import (
	"os/exec"

	"github.com/podway/podway/internal/lab"
)

// KubeProxy returns the command that runs kube-proxy for a node. It leaves the machine's own settings alone.
func (a *APIServer) KubeProxy(n *lab.Node, mode string) *exec.Cmd {
	return exec.Command(Path("kube-proxy"), "--kubeconfig", a.Kubeconfig(AdminToken),
		"--hostname-override", n.Name, "--proxy-mode", mode, "--cluster-cidr=10.244.0.0/16,fd00:10:244::/56",
		"--conntrack-max-per-core=0", "--oom-score-adj=0")
}
