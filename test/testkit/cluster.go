package testkit

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/podway/podway/internal/lab"
)

// Cluster is a site whose nodes run podwayd, from an API server or a cluster file.
type Cluster struct {
	*lab.Site
	// API runs on the site's router. It is nil with a cluster file.
	API *APIServer
	// File is the cluster file, if there is one.
	File string

	t testing.TB
}

// NewCluster starts an API server and registers the site's nodes. It starts no daemon.
func NewCluster(t testing.TB, site *lab.Site, apiFlags ...string) *Cluster {
	t.Helper()
	addr := site.Stack.Pick("192.168.1.1/24", "fd00:1::1/64")[0].Addr()
	if site.Stack == lab.DualStack {
		apiFlags = slices.Insert(apiFlags, 0, "--service-cluster-ip-range=10.96.0.0/12,fd00:10:96::/108")
	}
	c := &Cluster{Site: site, API: StartAPIServer(t, site.Router, addr, apiFlags...), t: t}
	c.API.InstallPodway()
	for _, n := range site.Nodes {
		c.API.AddNode(n.Name, n.Addrs, n.Ranges)
	}
	return c
}

// NewFileCluster writes a cluster file with the site's nodes, which is much
// quicker than an API server. It starts no daemon.
func NewFileCluster(t testing.TB, site *lab.Site) *Cluster {
	t.Helper()
	c := &Cluster{Site: site, File: filepath.Join(t.TempDir(), "cluster.yaml"), t: t}
	lab.WriteClusterFile(t, c.File, site.Nodes, site.ServiceRanges())
	return c
}

// StartDaemon starts podwayd on a node, with the DaemonSet's rights.
func (c *Cluster) StartDaemon(n *lab.Node, flags ...string) {
	c.t.Helper()
	source := []string{"--cluster-file", c.File}
	if c.API != nil {
		source = []string{"--kubeconfig", c.API.DaemonKubeconfig(n.Name)}
	}
	n.StartDaemon(Bin("podwayd"), append(source, flags...)...)
}

// Start starts podwayd on every node and waits until all are ready.
func (c *Cluster) Start(flags ...string) *Cluster {
	c.t.Helper()
	for _, n := range c.Nodes {
		c.StartDaemon(n, flags...)
	}
	for _, n := range c.Nodes {
		n.WaitReady()
	}
	return c
}

// AddPods adds a pod to each node: "pod1" to "node1", and so on.
func (c *Cluster) AddPods() []*lab.Pod {
	c.t.Helper()
	var pods []*lab.Pod
	for _, n := range c.Nodes {
		pods = append(pods, n.AddPod("pod"+n.Name[len("node"):]))
	}
	return pods
}
