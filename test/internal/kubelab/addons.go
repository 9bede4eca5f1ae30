package kubelab

import (
	_ "embed"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
)

//go:embed coredns.yaml
var coreDNS string

// values returns the chart values that PODWAY_LAB_VALUES adds to every installation.
func values() []string {
	if set := os.Getenv("PODWAY_LAB_VALUES"); set != "" {
		return []string{"--set", set}
	}
	return nil
}

// InstallPodway applies conf/podway.yaml, or the chart's rendering when there are extra values.
func (c *Cluster) InstallPodway() {
	c.t.Helper()
	if extra := values(); extra != nil {
		c.Apply(c.run("", Repo("scripts/manifest"), extra...))
	} else {
		c.Kubectl("apply", "--filename="+Repo("conf/podway.yaml"))
	}
}

// Helm installs or upgrades the chart with values in the form of --set.
func (c *Cluster) Helm(set ...string) {
	c.t.Helper()
	args := append([]string{"upgrade", "--install", "podway", Repo("conf/chart")}, values()...)
	for _, value := range set {
		args = append(args, "--set", value)
	}
	c.RunHelm(args...)
}

// RunHelm runs a helm command in Podway's namespace.
func (c *Cluster) RunHelm(args ...string) {
	c.t.Helper()
	c.run("", "helm", append([]string{"--namespace=kube-system"}, args...)...)
}

// AwaitRollout waits until every node runs a ready pod of the DaemonSet's latest template.
func (c *Cluster) AwaitRollout() {
	c.t.Helper()
	Await(c.t, "Podway is rolled out", func() error {
		set, err := Get[appsv1.DaemonSet](c, "/apis/apps/v1/namespaces/kube-system/daemonsets/podway")
		if s, all := set.Status, int32(len(c.Nodes)); err == nil &&
			(s.ObservedGeneration != set.Generation || s.UpdatedNumberScheduled != all || s.NumberAvailable != all) {
			return fmt.Errorf("%d pods are updated and %d available", s.UpdatedNumberScheduled, s.NumberAvailable)
		}
		return err
	})
}

// AwaitReady waits until the scheduler may use the node.
func (n *Node) AwaitReady() {
	n.c.t.Helper()
	Await(n.c.t, n.Name+" is ready", func() error {
		node, err := n.Object()
		if err != nil {
			return err
		}
		if ready := Condition(node, corev1.NodeReady); ready.Status != corev1.ConditionTrue ||
			len(node.Spec.Taints) > 0 {
			return fmt.Errorf("%s; its taints are %v", ready.Message, node.Spec.Taints)
		}
		return nil
	})
}

// Condition returns one of a Node's conditions, or the zero value.
func Condition(node corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

func (c *Cluster) dnsAddr() netip.Addr {
	addr := c.ServiceCIDR[0].Addr()
	for range 10 {
		addr = addr.Next()
	}
	return addr
}

// Program returns the real path of a program. Pods mount large ones from there, which saves building an image.
func (c *Cluster) Program(name string) string {
	c.t.Helper()
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	lab.Must(c.t, "finding "+name, err)
	return path
}

// Complete gives a started cluster what a usable one has: kube-proxy, Podway and CoreDNS.
func (c *Cluster) Complete(mode ProxyMode) {
	c.t.Helper()
	c.StartProxy(mode)
	c.InstallPodway()
	c.InstallDNS()
	c.AwaitRollout()
	for _, n := range c.Nodes {
		n.AwaitReady()
	}
	c.RouteToPods()
	Await(c.t, "CoreDNS runs", func() error {
		dns, err := Get[appsv1.Deployment](c, "/apis/apps/v1/namespaces/kube-system/deployments/coredns")
		if err == nil && dns.Status.ReadyReplicas == 0 {
			return fmt.Errorf("its status is %v", dns.Status.Conditions)
		}
		return err
	})
}

// InstallDNS applies CoreDNS, and does not wait for it.
func (c *Cluster) InstallDNS() {
	c.t.Helper()
	c.Apply(strings.NewReplacer("$PROGRAM", c.Program("coredns"), "$ADDRESS", c.dnsAddr().String()).Replace(coreDNS))
}
