package ctl

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// cluster is three nodes, the third behind a router, and an operator on that router.
type cluster struct {
	*testkit.Cluster
	t *testing.T
	// reach has the flags with which the operator reaches the nodes.
	reach []string
}

func fileCluster(t *testing.T, stack lab.Stack) *cluster {
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, stack))
	return withOperator(t, c, "--cluster-file", c.File)
}

func apiCluster(t *testing.T, stack lab.Stack) *cluster {
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, stack))
	return withOperator(t, c, "--kubeconfig", c.API.Kubeconfig(testkit.AdminToken))
}

// withOperator writes a script that stands in for ssh, banner included.
func withOperator(t *testing.T, c *testkit.Cluster, source ...string) *cluster {
	script := "#!/bin/sh\necho Welcome\ncase $1 in\n"
	for _, n := range c.Nodes {
		script += fmt.Sprintf("%s) exec nsenter --net=%s $WITH %q $2 --data-dir %q --cni-conf-dir %q;;\n",
			n.Name, n.Path, testkit.Bin("podwayctl"), n.DataDir, n.ConfDir)
	}
	path := write(t, filepath.Join(t.TempDir(), "enter"), script+"esac\necho no such host >&2; exit 255\n")
	return &cluster{c, t, append(source, "--exec", fmt.Sprintf("sh %q {node}", path))}
}

func (c *cluster) ctl(args ...string) outcome {
	c.t.Helper()
	return run(c.t, c.Router, append(args, c.reach...)...)
}

// soon repeats a command until it ends as wanted.
func (c *cluster) soon(args []string, status int, words ...string) (o outcome) {
	c.t.Helper()
	lab.Eventually(c.t, "podwayctl says so", func() error {
		o = c.ctl(args...)
		return o.is(status, words...)
	})
	return o.want(status, words...)
}

// settle waits until node1 and node2 have found the direct path.
func (c *cluster) settle() {
	c.t.Helper()
	for i, n := range c.Nodes[:2] {
		lab.Eventually(c.t, n.Name+" is direct", func() error {
			for _, r := range decode[[]peer](onNode(c.t, n, "peers", c.Nodes[1-i].Name, "-o", "json"))[0].Ranges {
				if r.Path != "direct" {
					return fmt.Errorf("the path is %s", r.Path)
				}
			}
			return nil
		})
	}
}

type peer struct {
	Name   string
	Ranges []struct{ Path string }
}

func rule(h *lab.Host, hook, text string) {
	h.Run("nft", fmt.Sprintf("add table inet theirs; add chain inet theirs %s { type filter hook %[1]s priority 0; "+
		"}; add rule inet theirs %[1]s %s", hook, text))
}
