// Package kubelab runs a real Kubernetes cluster in namespaces: etcd and the
// control plane, and three nodes with containerd or CRI-O, kubelet and kube-proxy.
// scripts/lab supplies its programs and images.
//
//	node1 .101   node2 .102              node3 .103
//	   near 192.168.0.0/24 -- router -- far 192.168.1.0/24
//	control plane .10           |
//	                    outside 203.0.113.2
//
// The router knows no pod range, so node3's pods are behind the tunnel.
package kubelab

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/podway/podway/internal/lab"
)

// Enter moves the program into the lab's outer namespaces. See lab.Enter.
func Enter() error {
	if os.Getenv("PODWAY_LAB_DIR") == "" {
		return errors.New(`the cluster lab runs under scripts/lab: use "make e2e" or "make cluster"`)
	}
	return lab.Enter()
}

// Repo returns the path of a file in the checkout.
func Repo(path string) string { return filepath.Join(os.Getenv("PODWAY_LAB_ROOT"), path) }

// ProxyMode is a mode of kube-proxy.
type ProxyMode string

// The modes that the lab runs.
const (
	IPTables ProxyMode = "iptables"
	NFTables ProxyMode = "nftables"
	// NoProxy runs none, for a cluster that has the chart value serviceProxy.enabled.
	NoProxy ProxyMode = "none"
)

// Options describe a cluster.
type Options struct {
	Stack lab.Stack
	// PodCIDRs hold all pods, one for each family.
	PodCIDRs []netip.Prefix
	// NoRanges keeps kube-controller-manager from giving each Node a part of PodCIDRs.
	NoRanges bool
	// Flat puts node3 beside the others, at 192.168.0.103.
	Flat bool
	// OneNode leaves out node2 and node3.
	OneNode bool
	// Aggregation lets pods extend the API. The control plane then needs a route to those pods.
	Aggregation bool
	// CNIConfDir and CNIBinDir are the runtime's, where they are not the usual ones.
	CNIConfDir, CNIBinDir string
}

// Cluster is a running cluster. It ends with the test.
type Cluster struct {
	Options
	// Control runs the control plane. It is no Node, but has a route to each node's pods.
	Control *lab.Host
	// Outside is a host beyond the router.
	Outside     *lab.Host
	Nodes       []*Node
	ServiceCIDR []netip.Prefix
	// APIServer is the API server's real URL.
	APIServer  string
	Kubeconfig string
	// Dir holds the cluster's files and logs.
	Dir string

	t         lab.T
	client    *http.Client
	cert, key []byte
	token     string
}

// Start returns a cluster whose Nodes are registered, and which has no pod
// network, kube-proxy or DNS yet.
func Start(t lab.T, options Options) *Cluster {
	t.Helper()
	c := newCluster(t, options)
	c.startControlPlane()
	for _, n := range c.Nodes {
		n.boot()
		if CRIO == "" {
			n.startContainerd(c.containerdConfig())
		}
	}
	c.describeOnFailure()
	for _, n := range c.Nodes {
		if CRIO == "" {
			n.loadImages("images")
		} else {
			n.startCRIO()
		}
	}
	c.awaitControlPlane()
	for _, n := range c.Nodes {
		n.startKubelet()
	}
	c.awaitNodes()
	return c
}

func newCluster(t lab.T, options Options) *Cluster {
	// Not t.TempDir: a test's name makes paths too long for a socket or a mount option.
	dir, err := os.MkdirTemp("", "cluster")
	lab.Must(t, "making the cluster's folder", err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	c := &Cluster{Options: options, Dir: dir, t: t, ServiceCIDR: options.Stack.Pick("10.96.0.0/12", "fd00:10:96::/108")}
	c.wire()
	if options.OneNode {
		c.Nodes = c.Nodes[:1]
	}
	return c
}

func (c *Cluster) awaitNodes() {
	for _, n := range c.Nodes {
		lab.Eventually(c.t, n.Name+" is registered", func() error {
			node, err := n.Object()
			if err == nil && !c.NoRanges && len(node.Spec.PodCIDRs) == 0 {
				return errors.New("it has no pod range")
			}
			return err
		})
	}
}

func (c *Cluster) describeOnFailure() {
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.t.Logf("%s", c.describe())
		}
	})
}

// For returns the same cluster, failing t where it would fail the test that started it.
func (c *Cluster) For(t lab.T) *Cluster {
	view := *c
	view.t, view.Nodes = t, nil
	for _, n := range c.Nodes {
		node := *n
		node.c = &view
		view.Nodes = append(view.Nodes, &node)
	}
	return &view
}

func (c *Cluster) wire() {
	near, far, router := lab.NewLAN(c.t, "near"), lab.NewLAN(c.t, "far"), lab.NewHost(c.t, "router")
	// plug joins subnet 0 or 1 as the host with the given number, behind the router.
	plug := func(h *lab.Host, subnet, number int) (addrs []netip.Addr) {
		prefixes := c.Stack.Pick(fmt.Sprintf("192.168.%d.%d/24", subnet, number),
			fmt.Sprintf("fd00:%d::%d/64", subnet, number))
		[]*lab.LAN{near, far}[subnet].Plug(h, "eth0", prefixes...)
		for _, p := range prefixes {
			h.Gateways(p.Masked().Addr().Next())
			addrs = append(addrs, p.Addr())
		}
		return addrs
	}
	router.Forward()
	near.Plug(router, "near", lab.Prefixes("192.168.0.1/24", "fd00::1/64")...)
	far.Plug(router, "far", lab.Prefixes("192.168.1.1/24", "fd00:1::1/64")...)

	c.Outside = lab.NewHost(c.t, "outside")
	lab.Cable(router, "wan", c.Outside, "eth0")
	for _, gateway := range lab.Prefixes("203.0.113.1/24", "2001:db8::1/64") {
		router.AddAddr("wan", gateway)
		c.Outside.AddAddr("eth0", netip.PrefixFrom(gateway.Addr().Next(), gateway.Bits()))
		c.Outside.Gateways(gateway.Addr())
	}

	c.Control = lab.NewHost(c.t, "control")
	c.APIServer = "https://" + netip.AddrPortFrom(plug(c.Control, 0, 10)[0], 6443).String()
	// This leg serves only the route to node3's pods.
	far.Plug(c.Control, "far", c.Stack.Pick("192.168.1.10/32", "fd00:1::10/128")...)
	c.Control.Sysctl("ipv4/conf/all/arp_ignore", "1")

	for i := 1; i <= 3; i++ {
		n := &Node{Host: lab.NewHost(c.t, fmt.Sprint("node", i)), Far: i == 3 && !c.Flat, c: c}
		n.Dir = filepath.Join(c.Dir, n.Name)
		// A host as a distribution leaves it.
		n.Sysctl("ipv4/ip_forward", "0")
		n.Sysctl("ipv6/conf/all/forwarding", "0")
		n.Sysctl("ipv4/conf/all/rp_filter", "1")
		subnet := 0
		if n.Far {
			subnet = 1
		}
		n.Addrs = plug(n.Host, subnet, 100+i)
		c.Nodes = append(c.Nodes, n)
	}
}

// RouteToPods lets the control plane reach the pods, as the API server's proxy must.
func (c *Cluster) RouteToPods() {
	c.t.Helper()
	for _, n := range c.Nodes {
		node, err := n.Object()
		lab.Must(c.t, "reading "+n.Name, err)
		link := "eth0"
		if n.Far {
			link = "far"
		}
		for i, podRange := range node.Spec.PodCIDRs {
			_, err := c.Control.Try("ip", "route", "replace", podRange, "via", n.Addrs[i].String(), "dev", link,
				"onlink")
			lab.Must(c.t, "routing to pods", err)
		}
	}
}

// describe returns what helps to understand a failure.
func (c *Cluster) describe() string {
	var out strings.Builder
	for _, command := range []string{
		"get nodes,pods --all-namespaces --output=wide",
		"get events --all-namespaces --field-selector=type=Warning,reason!=CgroupV1",
		"logs --namespace=kube-system --selector=app.kubernetes.io/part-of=podway --prefix --tail=25 --ignore-errors",
		"logs --namespace=kube-system --selector=k8s-app=kube-dns --prefix --tail=5 --ignore-errors",
	} {
		text, _ := c.TryKubectl(append(strings.Fields(command), "--request-timeout=10s")...)
		fmt.Fprintf(&out, "$ kubectl %s\n%s\n", command, text)
	}
	for _, program := range []string{
		"etcd", "kube-apiserver", "kube-controller-manager",
		"node1/containerd", "node1/crio", "node1/kubelet", "node1/kube-proxy",
	} {
		log, err := os.ReadFile(filepath.Join(c.Dir, program+".log"))
		if err != nil {
			continue // it never ran
		}
		fmt.Fprintf(&out, "the log of %s ends with:\n%s\n", program, log[max(0, len(log)-600):])
	}
	return out.String()
}

// Join returns the values with commas between them.
func Join[T fmt.Stringer](values []T) string {
	words := make([]string, len(values))
	for i, v := range values {
		words[i] = v.String()
	}
	return strings.Join(words, ",")
}

func (c *Cluster) write(path string, content []byte) string {
	c.t.Helper()
	lab.Must(c.t, "writing "+path, os.WriteFile(path, content, 0o600))
	return path
}
