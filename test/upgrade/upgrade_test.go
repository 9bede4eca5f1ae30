package upgrade

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("helm"),
		testkit.Script("release", "test/upgrade/release"),
		testkit.Script("first-release", "test/upgrade/release", "b8c6e05"))
}

// build is one version of Podway.
type build struct{ name, binDir, chart string }

func released(name string) build {
	return build{"the " + name, testkit.Path(name), filepath.Join(testkit.Path(name), "chart")}
}

func workingTree() build {
	return build{"the working tree", testkit.Bin(""), filepath.Join(testkit.Root(), "conf", "chart")}
}

const (
	balancerRange = "192.168.1.200-192.168.1.209"
	extraRange    = "10.245.0.0/24"
)

type cluster struct {
	*testkit.Cluster
	t *testing.T
	// pods holds each node's pods, oldest first.
	pods       map[*lab.Node][]*lab.Pod
	created    int
	controller *lab.Process
}

func TestUpgradeAndRollbackBreakNoConnectionAndLoseNoLease(t *testing.T) {
	t.Parallel()
	release, tree := released("release"), workingTree()
	c := &cluster{Cluster: testkit.NewCluster(t, lab.NewThreeNodes(t, lab.DualStack)), t: t}
	c.pods = map[*lab.Node][]*lab.Pod{}
	c.install(release)
	c.API.Apply(policy)
	for _, n := range c.Nodes {
		c.startDaemon(n, release)
	}
	traffic := c.startTraffic()
	for _, n := range c.Nodes {
		c.addPod(n, "spare")
	}

	for _, to := range []build{tree, release} {
		c.install(to)
		for _, n := range c.Nodes {
			t.Logf("switching %s to %s", n.Name, to.name)
			lab.Must(t, "stopping podwayd", n.Daemon.Stop(syscall.SIGTERM))
			c.startDaemon(n, to)
			c.wantLeases(n)
			c.replaceSpare(n)
			c.wantLeases(n)
			traffic.check()
		}
		for _, n := range c.Nodes {
			testkit.WaitWell(t, n)
		}
	}
	traffic.stop()
}

// install applies a build's chart, and replaces the controller.
func (c *cluster) install(b build) {
	manifest, err := exec.Command(testkit.Path("helm"), "template", "podway", b.chart, "--namespace=kube-system",
		"--set=serviceProxy.enabled=true,loadBalancer.cidrs={"+balancerRange+"}").Output()
	lab.Must(c.t, "rendering the chart of "+b.name, err)
	c.API.Apply(string(manifest))
	if c.controller != nil {
		lab.Must(c.t, "stopping the controller", c.controller.Stop(syscall.SIGTERM))
	}
	c.controller = c.Router.Start(exec.Command(filepath.Join(b.binDir, "podwayd"), "controller",
		"--kubeconfig", c.API.AccountKubeconfig("podway-controller"), "--load-balancer-cidr", balancerRange))
}

func (c *cluster) read(path string) []byte {
	data, err := os.ReadFile(path)
	lab.Must(c.t, "reading", err)
	return data
}

func (c *cluster) startDaemon(n *lab.Node, b build) {
	n.StartDaemon(filepath.Join(b.binDir, "podwayd"), "--kubeconfig", c.API.DaemonKubeconfig(n.Name),
		"--service-proxy", "--load-balancer-cidr", balancerRange, "--cluster-cidr=10.244.0.0/15,fd00:10:244::/48")
	n.WaitReady()
	if !bytes.Equal(c.read(filepath.Join(n.BinDir, "podway")), c.read(filepath.Join(b.binDir, "podway"))) {
		c.t.Fatalf("%s is ready without the plugin of %s", n.Name, b.name)
	}
}

const podsPath = "/api/v1/namespaces/default/pods"

// addPod does what a kubelet does for a new pod, which has the label role.
func (c *cluster) addPod(n *lab.Node, role string) *lab.Pod {
	c.created++
	name := fmt.Sprint(role, c.created)
	c.API.Create(podsPath, fmt.Sprintf(`{metadata: {name: %s, labels: {role: %s}},
		spec: {nodeName: %s, containers: [{name: main, image: none}]}}`, name, role, n.Name))
	pod := n.NewPod(name)
	switch role {
	case "client":
		pod.Runtime.CapabilityArgs = lab.HostPort(hostPort)
	case "extra":
		pod.Runtime.CapabilityArgs = map[string]any{"ips": []string{"10.245.0.9"}}
	}
	lab.Must(c.t, "adding "+name, pod.Add())
	c.API.Patch(podsPath+"/"+name+"/status", fmt.Sprintf(
		`{"status": {"podIP": %[1]q, "podIPs": [{"ip": %[1]q}, {"ip": %q}]}}`, pod.Addrs[0], pod.Addrs[1]))
	c.pods[n] = append(c.pods[n], pod)
	return pod
}

// replaceSpare deletes the pod that the other version added last, and adds one.
func (c *cluster) replaceSpare(n *lab.Node) {
	last := len(c.pods[n]) - 1
	old := c.pods[n][last]
	lab.Must(c.t, "deleting "+old.Name, old.Del())
	c.API.Delete(podsPath + "/" + old.Name)
	c.pods[n] = c.pods[n][:last]
	pod := c.addPod(n, "spare")
	for _, other := range c.Nodes {
		for _, addr := range pod.Addrs {
			lab.Must(c.t, "reaching a new pod", c.pods[other][0].ReachUntranslated(addr, lab.Patience))
		}
	}
}

// wantLeases fails unless the store holds exactly the node's pods, and each passes CHECK.
func (c *cluster) wantLeases(n *lab.Node) {
	records, err := attachment.Open(n.DataDir).List()
	lab.Must(c.t, "reading the store", err)
	var got, want []string
	for _, r := range records {
		got = append(got, fmt.Sprint(r.Pod.Name, r.Addrs))
	}
	for _, pod := range c.pods[n] {
		want = append(want, fmt.Sprint(pod.Name, pod.Addrs))
		lab.Must(c.t, "checking "+pod.Name, pod.Check())
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		c.t.Fatalf("%s has the leases %v, want %v", n.Name, got, want)
	}
}
