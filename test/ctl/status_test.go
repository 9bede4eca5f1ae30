package ctl

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestStatusPeersAndLeases(t *testing.T) {
	t.Parallel()
	c := fileCluster(t, lab.DualStack)
	c.Start()
	c.settle()
	n := c.Nodes[0]
	web := n.NewPod("shop/web")
	web.Runtime.CapabilityArgs = map[string]any{
		"portMappings": []map[string]any{{"hostPort": 8080, "containerPort": 80, "protocol": "tcp"}},
	}
	lab.Must(t, "adding a pod", web.Add())

	onNode(t, n, "status").want(0, "State well", "10.244.1.0/24, 1 used, 252 free", "Pod MTU 1450", "1 direct, 1 vxlan",
		"Service range 10.96.0.0/12")
	if s := decode[struct{ Name string }](c.ctl("status", "--node", "node3", "-o", "json").want(0)); s.Name != "node3" {
		t.Errorf("--node node3 reached %q", s.Name)
	}
	onNode(t, n, "peers").want(0, "node2 10.244.2.0/24 direct 192.168.1.12 probes show",
		"node3 fd00:10:244:3::/64 vxlan 192.168.2.13 it is not on the same link")
	onNode(t, n, "peers", "node9").want(1, `no peer "node9"`)
	onNode(t, n, "rotate-key").want(1, "encryption is off")

	write(t, filepath.Join(n.ConfDir, "05-flannel.conflist"), "{}")
	c.soon([]string{"status", "--node", "node1"}, 1, "ForeignCNIConfig", "05-flannel.conflist")

	_ = n.Daemon.Stop(syscall.SIGKILL)
	onNode(t, n, "leases").want(0, "10.244.1.2, fd00:10:244:1::2 shop/web podway", "8080/tcp->80")
}

func TestStatusNamesAFullRange(t *testing.T) {
	t.Parallel()
	site := lab.NewThreeNodes(t, lab.IPv4)
	n := site.Nodes[0]
	n.Ranges = lab.Prefixes("10.244.1.0/30")
	testkit.NewFileCluster(t, site).Start()
	onNode(t, n, "status").want(0, "0 used, 1 free")
	n.AddPod("last")
	onNode(t, n, "status").want(1, "RangeFull", "10.244.1.0/30")
}

func TestNamesStayTextAndColourNeedsATerminal(t *testing.T) {
	t.Parallel()
	c := fileCluster(t, lab.IPv4)
	c.Start()
	n := c.Nodes[0]
	pod := n.NewPod("odd")
	pod.Runtime.Args[2][1] = "a\x1b[2J\nb\u202e"
	lab.Must(t, "adding a pod", pod.Add())
	for _, o := range []outcome{
		onNode(t, n, "leases").want(0, `default/a\x1b[2J\nb\u202e`), onNode(t, n, "status").want(0),
	} {
		if strings.Contains(o.out, "\x1b") {
			t.Errorf("an escape sequence went into a pipe: %q", o.out)
		}
	}
	runProgram(t, n.Host, "script", "-qec", testkit.Bin("podwayctl")+" status --data-dir "+n.DataDir, "/dev/null").
		want(0, "\x1b[32mwell\x1b[0m")
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	here := lab.NewHost(t, "workstation")
	for _, command := range strings.Fields("status peers leases check explain report preflight rotate-key " +
		"uninstall demo") {
		if err := run(t, here, command, "--help").is(0, "Examples: podwayctl "+command, "--output"); err != nil {
			t.Error(err)
		}
	}
	dir := t.TempDir()
	for _, name := range []string{"kubectl-podway", "kubectl_complete-podway"} {
		lab.Must(t, "linking", os.Symlink(testkit.Bin("podwayctl"), filepath.Join(dir, name)))
	}
	runProgram(t, here, filepath.Join(dir, "kubectl-podway"), "check", "--help").
		want(0, "Usage: kubectl podway check", "Examples: kubectl podway check")
	runProgram(t, here, filepath.Join(dir, "kubectl_complete-podway"), "status", "-o", "").want(0, "text json")
	if err := run(t, here, "completion", "bash").is(0, "complete -o default"); err != nil {
		t.Error(err)
	}
	for args, want := range map[string]string{
		"status --data-dir " + dir + "/none": "podwayd does not answer",
		"status --node a":                    "--exec",
		"status --kubeconfig x":              "reading the kubeconfig",
		"check":                              "--kubeconfig or --cluster-file",
	} {
		run(t, here, strings.Fields(args)...).want(1, want)
	}
}
