//go:build bench

package scale

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/testkit"
)

const (
	// Each node has so many blocks, with so many pods in each. One more pod in each has borrowed its address.
	blocksPerNode, podsPerBlock = 3, 12
	// crowdedPods run on node 0, each in a block of another node.
	crowdedPods = 250
	// The policy with most rules comes near the size limit of an object.
	usualRules, mostRules = 10, 10_000
	// Every tenth node has moved.
	movedEvery = 10
	changes    = 20
	// settle lets the controller see its own writes.
	settle = 500 * time.Millisecond
	// calicoIdleTime holds a backstop resync.
	calicoIdleTime = 65 * time.Second
)

// calicoCluster has Calico's objects, and no kubelet.
type calicoCluster struct {
	*testkit.Cluster
	t          *testing.T
	nodes      int
	blocks     []calicolab.Block
	controller *lab.Process
	// joined is the one node that has a kernel and a daemon.
	joined *lab.Node
}

func workerName(i int) string { return fmt.Sprintf("worker-%05d", i) }

func offset(addr netip.Addr, by int) netip.Addr {
	for range by {
		addr = addr.Next()
	}
	return addr
}

func podOn(node int, random *rand.Rand) calicolab.Attribute {
	return calicolab.Attribute{
		Handle: fmt.Sprintf("k8s-pod-network.%064x", random.Uint64()),
		Owner: map[string]string{
			"node": workerName(node), "namespace": "shop", "pod": fmt.Sprintf("web-%x", random.Uint64()),
			"timestamp": "2026-01-01 00:00:00.000000000 +0000 UTC",
		},
	}
}

// scatterBlocks puts them at random into the nodes' podCIDRs. The last address of each stays free.
func (c *calicoCluster) scatterBlocks() {
	random := rand.New(rand.NewPCG(1, 0))
	for i, place := range random.Perm(4 * c.nodes)[:blocksPerNode*c.nodes] {
		host := i / blocksPerNode
		block := calicolab.NewBlock(offset(podRange(place/4).Addr(), place%4*64), workerName(host))
		for j, ordinal := range random.Perm(63)[:podsPerBlock+1] {
			node := host
			if j == 0 {
				node = random.IntN(c.nodes)
			}
			if j == 0 && i >= blocksPerNode && i < blocksPerNode+crowdedPods {
				node = 0
			}
			block.Allocate(offset(block.Spec.CIDR.Addr(), ordinal), podOn(node, random))
		}
		c.blocks = append(c.blocks, block)
	}
}

func (c *calicoCluster) calicoNode(i int) (node corev1.Node) {
	_ = json.Unmarshal([]byte(peer(i)), &node)
	if i%movedEvery != movedEvery-1 {
		delete(node.Annotations, owned.NodeAnnotation)
	}
	node.Annotations[calicolab.Prefix+"IPv4Address"] = node.Status.Addresses[0].Address + "/16"
	node.Annotations[calicolab.Prefix+"IPv4VXLANTunnelAddr"] = c.blocks[i*blocksPerNode].Spec.CIDR.Addr().String()
	node.Status.Conditions = nil
	return node
}

func tenantPolicy(i, rules int) string {
	rule := `{"action": "Allow", "protocol": "TCP", "source": {"selector": "app == 'web'"},
		"destination": {"ports": [80, 443]}}`
	return fmt.Sprintf(`{"apiVersion": "crd.projectcalico.org/v1", "kind": "NetworkPolicy", "metadata": {"name": "p%d"},
		"spec": {"order": %[1]d, "selector": "app == 'app%[1]d'", "ingress": [%s]}}`,
		i, strings.Join(slices.Repeat([]string{rule}, rules), ","))
}

const policiesPath = calicolab.API + "namespaces/default/networkpolicies"

func (c *calicoCluster) send(method, path, body string) error {
	_, err := c.API.Request(method, path, "application/json", body)
	return err
}

func encode[T any](object T) string {
	data, _ := json.Marshal(object)
	return string(data)
}

func newCalicoCluster(t *testing.T, nodes int) *calicoCluster {
	site := lab.NewSite(t, lab.IPv4)
	c := &calicoCluster{t: t, nodes: nodes, joined: site.AddNode(site.Near)}
	c.Cluster = testkit.NewCluster(t, site)
	c.API.Apply(c.Router.Run(testkit.Path("helm"), "template", "podway", filepath.Join(testkit.Root(), "conf/chart"),
		"--namespace=kube-system", "--kube-version=1.34.0", "--set=takeOver=calico"))
	c.API.Apply(calicolab.Definitions())
	for _, kind := range []string{"ippools", "ipamblocks", "networkpolicies"} {
		lab.Eventually(t, kind+" are served", func() error { return c.send(http.MethodGet, calicolab.API+kind, "") })
	}
	c.API.Create(calicolab.API+"ippools", `{apiVersion: crd.projectcalico.org/v1, kind: IPPool,
		metadata: {name: pool}, spec: {cidr: 10.128.0.0/12, vxlanMode: Always, natOutgoing: true}}`)
	c.API.Create("/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", `{apiVersion: networking.k8s.io/v1,
		kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}`)
	c.scatterBlocks()
	var group errgroup.Group
	group.SetLimit(8)
	create := func(path, object string) { group.Go(func() error { return c.send(http.MethodPost, path, object) }) }
	for i := range nodes {
		create("/api/v1/nodes", encode(c.calicoNode(i)))
	}
	for _, block := range c.blocks {
		create(calicolab.API+"ipamblocks", encode(block))
	}
	for i := range nodes / 2 {
		create(policiesPath, tenantPolicy(i, usualRules))
	}
	lab.Must(t, "creating the objects", group.Wait())
	return c
}

// requests counts those of some verbs for Nodes, Pods, Events and Calico's objects, as the API server reports them.
func (c *calicoCluster) requests(verbs ...string) (total int) {
	metrics, err := c.API.Request(http.MethodGet, "/metrics", "", "")
	lab.Must(c.t, "reading the API server's metrics", err)
	for line := range strings.Lines(string(metrics)) {
		has := func(word string) bool { return strings.Contains(line, `"`+word+`"`) }
		if strings.HasPrefix(line, "apiserver_request_total{") && slices.ContainsFunc(verbs, has) &&
			slices.ContainsFunc([]string{"nodes", "pods", "events", "crd.projectcalico.org"}, has) {
			var n int
			_, _ = fmt.Sscan(line[strings.LastIndex(line, " "):], &n)
			total += n
		}
	}
	return total
}

// cost is what the controller has spent.
type cost struct {
	cpu           time.Duration
	writes, lists int
}

func (c *calicoCluster) costOf(work func()) cost {
	spent := func() cost {
		return cost{testkit.UsageOf(c.t, c.controller).CPU, c.requests("PATCH"), c.requests("LIST")}
	}
	before := spent()
	work()
	after := spent()
	return cost{after.cpu - before.cpu, after.writes - before.writes, after.lists - before.lists}
}

// awaitNoWrites returns the time of the last one.
func (c *calicoCluster) awaitNoWrites() (last time.Time) {
	const quiet = 7 * time.Second
	for seen := -1; seen < 0 || time.Since(last) < quiet; time.Sleep(time.Second) {
		if now := c.requests("PATCH", "POST", "DELETE"); now != seen {
			seen, last = now, time.Now()
		}
	}
	return last
}

func (c *calicoCluster) share(node int) string {
	return testkit.Get[corev1.Node](c.API, "/api/v1/nodes/"+workerName(node)).Annotations[owned.InheritedAnnotation]
}

// borrow has node 1 take an address in each of some blocks of other nodes, and waits for each to be published.
// It returns the median CPU times, which a backstop resync does not distort.
func (c *calicoCluster) borrow() (controller, daemon time.Duration) {
	random := rand.New(rand.NewPCG(2, 0))
	var times, daemonTimes []time.Duration
	for _, known := range c.blocks[2*blocksPerNode:] {
		path := calicolab.API + "ipamblocks/" + known.Metadata.Name
		block, addr := testkit.Get[calicolab.Block](c.API, path), offset(known.Spec.CIDR.Addr(), 63)
		if !block.Allocate(addr, podOn(1, random)) {
			continue // a node that has moved has been granted it
		}
		before, spent := c.share(1), testkit.UsageOf(c.t, c.controller).CPU
		daemonSpent := testkit.UsageOf(c.t, c.joined.Daemon).CPU
		lab.Must(c.t, "borrowing", c.send(http.MethodPut, path, encode(block)))
		lab.Eventually(c.t, "node 1 has "+addr.String(), func() error {
			if c.share(1) == before {
				return fmt.Errorf("its share is still %s", before)
			}
			return nil
		})
		lab.Eventually(c.t, "the daemon routes "+addr.String(), func() error {
			if c.joined.Run("ip", "route", "show", "exact", addr.String()) == "" {
				return errors.New("it has no such route")
			}
			return nil
		})
		time.Sleep(settle)
		daemonTimes = append(daemonTimes, testkit.UsageOf(c.t, c.joined.Daemon).CPU-daemonSpent)
		times = append(times, testkit.UsageOf(c.t, c.controller).CPU-spent)
		if len(times) == changes {
			break
		}
	}
	slices.Sort(times)
	slices.Sort(daemonTimes)
	return times[changes/2], daemonTimes[changes/2]
}

// addPod starts one on the node that has a daemon, under the NetworkPolicy.
func (c *calicoCluster) addPod() {
	c.API.Create("/api/v1/namespaces/default/pods", fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: web},
		spec: {nodeName: %s, containers: [{name: c, image: i}]}}`, c.joined.Name))
	c.joined.AddPod("web")
}

type calicoResult struct {
	start, perChange, plan, planCPU time.Duration
	peak, planPeak                  float64
	idle, change, policy            cost
	largestShare                    int
	// These are the daemon's.
	ready, readyCPU, daemonPerChange time.Duration
	daemonPeak                       float64
	routes                           int
}

func measureCalico(t *testing.T, nodes int) (r calicoResult) {
	c := newCalicoCluster(t, nodes)
	began := time.Now()
	c.controller = c.Router.Start(exec.Command(testkit.Bin("podwayd"), "controller", "--take-over=calico",
		"--kubeconfig", c.API.AccountKubeconfig("podway-controller")))
	lab.Within(t, 10*lab.Patience, "the last node has its grants", func() error {
		if share := c.share(nodes - 1); !strings.Contains(share, `"settled":true`) {
			return fmt.Errorf("it has %q", share)
		}
		return nil
	})
	r.start, r.largestShare = c.awaitNoWrites().Sub(began), len(c.share(0))
	began = time.Now()
	c.StartDaemon(c.joined, "--take-over=calico")
	c.joined.WaitReady()
	r.ready, r.routes = time.Since(began), strings.Count(c.joined.Run("ip", "route"), "\n")
	c.addPod()
	c.awaitNoWrites()
	r.readyCPU = testkit.UsageOf(t, c.joined.Daemon).CPU
	r.idle = c.costOf(func() { time.Sleep(calicoIdleTime) })
	r.change = c.costOf(func() { r.perChange, r.daemonPerChange = c.borrow() })
	r.policy = c.costOf(func() {
		lab.Must(t, "adding a policy", c.send(http.MethodPost, policiesPath, tenantPolicy(nodes, mostRules)))
		c.awaitNoWrites()
	})
	r.peak, r.daemonPeak = testkit.UsageOf(t, c.controller).Peak, testkit.UsageOf(t, c.joined.Daemon).Peak

	plan := exec.Command(testkit.Bin("podwayctl"), "migrate", "--dry-run",
		"--kubeconfig", c.API.Kubeconfig(testkit.AdminToken))
	var out strings.Builder
	plan.Stdout, plan.Stderr, began = &out, &out, time.Now()
	_ = c.Router.Do(plan.Run) // the policies are an obstacle
	r.plan, r.planPeak = time.Since(began), float64(plan.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024
	r.planCPU = plan.ProcessState.UserTime() + plan.ProcessState.SystemTime()
	if text := out.String(); !testkit.ContainsAll(text, fmt.Sprint("calico-p", nodes), "Found 1 obstacle") {
		t.Errorf("the plan ends with\n%s", text[max(0, len(text)-2000):])
	}
	return r
}

func TestCalicoScale(t *testing.T) {
	var small, large calicoResult
	if !t.Run("100", func(t *testing.T) { small = measureCalico(t, 100) }) ||
		!t.Run("1000", func(t *testing.T) { large = measureCalico(t, 1000) }) {
		return
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "measure\t100 nodes\t1,000 nodes")
	row := func(name string, of func(calicoResult) float64) {
		fmt.Fprintf(table, "%s\t%.1f\t%.1f\n", name, of(small), of(large))
	}
	row("start until the last write, s", func(r calicoResult) float64 { return r.start.Seconds() })
	row("peak resident memory, MiB", func(r calicoResult) float64 { return r.peak })
	row("idle CPU, ms", func(r calicoResult) float64 { return r.idle.cpu.Seconds() * 1e3 })
	row("idle writes and lists", func(r calicoResult) float64 { return float64(r.idle.writes + r.idle.lists) })
	row("CPU for a borrowed address, ms", func(r calicoResult) float64 { return r.perChange.Seconds() * 1e3 })
	row("writes for a borrowed address", func(r calicoResult) float64 { return float64(r.change.writes) / changes })
	row("writes for a new policy", func(r calicoResult) float64 { return float64(r.policy.writes) })
	row("largest annotation, KiB", func(r calicoResult) float64 { return float64(r.largestShare) / 1024 })
	row("a daemon's start until it is ready, s", func(r calicoResult) float64 { return r.ready.Seconds() })
	row("its routes", func(r calicoResult) float64 { return float64(r.routes) })
	row("its peak resident memory, MiB", func(r calicoResult) float64 { return r.daemonPeak })
	row("its CPU for a borrowed address, ms", func(r calicoResult) float64 { return r.daemonPerChange.Seconds() * 1e3 })
	row("dry run, s", func(r calicoResult) float64 { return r.plan.Seconds() })
	row("dry run's CPU, s", func(r calicoResult) float64 { return r.planCPU.Seconds() })
	row("dry run's peak memory, MiB", func(r calicoResult) float64 { return r.planPeak })
	if large.idle.writes+large.idle.lists+large.policy.writes > 0 {
		t.Error("the controller used the API server while no address changed")
	}
	if large.change.writes > 2*changes {
		t.Error("a borrowed address changes more Nodes than its borrower and its lender")
	}
	if large.daemonPerChange > large.readyCPU/20 {
		t.Errorf("a borrowed address costs a daemon %s, which is over a twentieth of its start, %s",
			large.daemonPerChange, large.readyCPU)
	}
	if large.perChange > 3*small.perChange {
		t.Error("a borrowed address costs over three times as much in ten times the cluster")
	}
}
