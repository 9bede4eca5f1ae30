//go:build bench

package scale

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("ip"), testkit.Tool("nft"),
		testkit.Tool("helm"))
}

const (
	starts = 3
	joins  = 200
	// idleTime holds a backstop resync.
	idleTime = 70 * time.Second
)

func podRange(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(128 + i>>8), byte(i), 0}), 24)
}

// peer is a Node behind the router, as a kubelet with 30 images reports it.
func peer(i int) string {
	name := fmt.Sprintf("worker-%05d", i)
	node := testkit.NodeObject(name, []netip.Addr{
		netip.AddrFrom4([4]byte{172, 16, byte(i / 250), byte(1 + i%250)}),
	}, []netip.Prefix{podRange(i)})
	node.Annotations = map[string]string{owned.NodeAnnotation: fmt.Sprintf(`{"version":1,"ranges":[%q]}`, podRange(i))}
	node.Labels = map[string]string{
		"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
		"topology.kubernetes.io/zone": "a",
	}
	s := &node.Status
	s.Capacity = corev1.ResourceList{
		"cpu": resource.MustParse("16"), "memory": resource.MustParse("64Gi"), "pods": resource.MustParse("110"),
	}
	s.NodeInfo = corev1.NodeSystemInfo{
		KernelVersion: "6.1.0", OSImage: "Debian GNU/Linux 12", KubeletVersion: "v1.34.3",
		ContainerRuntimeVersion: "containerd://2.0.0",
	}
	for _, kind := range []corev1.NodeConditionType{
		corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady,
	} {
		s.Conditions = append(s.Conditions, corev1.NodeCondition{
			Type: kind, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficient",
			Message: "kubelet has sufficient resources available", LastHeartbeatTime: metav1.Now(),
		})
	}
	for image := range 30 {
		repository := fmt.Sprintf("images.example/team-%d/application-%d", image, image)
		s.Images = append(s.Images, corev1.ContainerImage{
			Names: []string{
				fmt.Sprintf("%s@sha256:%x", repository, sha256.Sum256([]byte(repository))), repository + ":v1.2.3",
			}, SizeBytes: 1e8,
		})
	}
	data, _ := json.Marshal(node)
	return string(data)
}

type bench struct {
	*testkit.Cluster
	t     *testing.T
	node  *lab.Node
	peers int
}

func (b *bench) grow(nodes int) {
	var group errgroup.Group
	for group.SetLimit(8); b.peers < nodes-1; b.peers++ {
		object := peer(b.peers)
		group.Go(func() error {
			_, err := b.API.Request(http.MethodPost, "/api/v1/nodes", "application/json", object)
			return err
		})
	}
	lab.Must(b.t, "creating Nodes", group.Wait())
}

// waitRoute asks the kernel about one address, which costs the same at any size.
func (b *bench) waitRoute(i int) {
	for deadline := time.Now().Add(lab.Patience); ; time.Sleep(time.Millisecond) {
		if routes, err := b.node.Netlink.RouteGet(podRange(i).Addr().Next().AsSlice()); err == nil &&
			podRange(i).Contains(addrOf(routes[0])) {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("no route to %s", podRange(i))
		}
	}
}

func addrOf(r netlink.Route) netip.Addr {
	a, _ := netip.AddrFromSlice(r.Gw)
	return a.Unmap()
}

// start times a daemon on a kernel that has nothing of Podway's.
func (b *bench) start() time.Duration {
	if b.node.Daemon != nil {
		_ = b.node.Daemon.Stop(syscall.SIGKILL)
		b.node.Sh("ip link del pw-vxlan; nft flush ruleset")
	}
	kubeconfig := b.API.DaemonKubeconfig(b.node.Name)
	began := time.Now()
	b.node.StartDaemon(testkit.Bin("podwayd"), "--kubeconfig", kubeconfig)
	for i := range b.peers {
		b.waitRoute(i)
	}
	took := time.Since(began)
	b.node.WaitReady()
	return took
}

type result struct {
	start, perNode time.Duration
	peak, idle     float64
	idleWrites     int
}

func (b *bench) measure(nodes int) (r result) {
	b.grow(nodes)
	var times []time.Duration
	for range starts {
		times = append(times, b.start())
		r.peak = max(r.peak, testkit.UsageOf(b.t, b.node.Daemon).Peak)
	}
	slices.Sort(times)
	r.start = times[starts/2]
	b.node.AddPod(fmt.Sprint("pod", nodes))
	time.Sleep(3 * time.Second)

	before := testkit.UsageOf(b.t, b.node.Daemon).CPU
	for i := range joins {
		b.API.Create("/api/v1/nodes", peer(b.peers+i))
		b.waitRoute(b.peers + i)
	}
	r.perNode = (testkit.UsageOf(b.t, b.node.Daemon).CPU - before) / joins
	for i := range joins {
		b.API.Delete(fmt.Sprintf("/api/v1/nodes/worker-%05d", b.peers+i))
	}
	testkit.WaitRoutes(b.t, b.node.Host, "", podRange(b.peers+joins-1))

	r.idleWrites = b.watchIdle()
	usage := testkit.UsageOf(b.t, b.node.Daemon)
	r.idle, r.peak = usage.Anonymous, max(r.peak, usage.Peak)
	return r
}

// watchIdle counts the kernel's changes and the API server's writes, as those two report them.
func (b *bench) watchIdle() (writes int) {
	apiWrites := func() (total int) {
		metrics, err := b.API.Request(http.MethodGet, "/metrics", "", "")
		lab.Must(b.t, "reading the API server's metrics", err)
		for line := range strings.Lines(string(metrics)) {
			if strings.HasPrefix(line, "apiserver_request_total{") &&
				(strings.Contains(line, `resource="nodes"`) || strings.Contains(line, `resource="events"`)) &&
				slices.ContainsFunc([]string{"POST", "PUT", "PATCH"}, func(verb string) bool {
					return strings.Contains(line, `verb="`+verb)
				}) {
				var n int
				_, _ = fmt.Sscan(line[strings.LastIndex(line, " "):], &n)
				total += n
			}
		}
		return total
	}
	before := apiWrites()
	if before == 0 {
		b.t.Fatal("the API server's metrics show no write at all")
	}
	seconds := fmt.Sprint(idleTime.Seconds())
	changes := b.node.Sh("timeout " + seconds + " nft monitor & timeout " + seconds +
		" ip monitor link address route rule & timeout " + seconds + " ip monitor neigh dev pw-vxlan & wait")
	if changes != "" {
		b.t.Logf("while idle:\n%s", changes)
	}
	return strings.Count(changes, "\n") + apiWrites() - before
}

func TestScale(t *testing.T) {
	site := lab.NewSite(t, lab.IPv4)
	b := &bench{t: t, node: site.AddNode(site.Near)}
	b.Cluster = testkit.NewCluster(t, site)
	small, large := b.measure(500), b.measure(5000)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "measure\t500 nodes\t5,000 nodes\tratio\ttarget at 5,000")
	row := func(name, unit string, small, large, under float64) {
		fmt.Fprintf(table, "%s\t%.2f %s\t%.2f %s\t%.1f\tunder %g\n", name, small, unit, large, unit, large/small, under)
		if large >= under {
			t.Errorf("%s is %.2f %s, and must be under %g", name, large, unit, under)
		}
	}
	row("start until every route exists", "s", small.start.Seconds(), large.start.Seconds(), 3)
	row("peak resident memory", "MiB", small.peak, large.peak, 60)
	row("CPU for one more node", "ms", small.perNode.Seconds()*1e3, large.perNode.Seconds()*1e3, 5)
	row("idle anonymous memory", "MiB", small.idle, large.idle, 20)
	fmt.Fprintf(table, "kernel and API writes in %s idle\t%d\t%d\t\tnone\n",
		idleTime, small.idleWrites, large.idleWrites)
	if small.idleWrites+large.idleWrites > 0 {
		t.Error("an idle daemon wrote something")
	}
	if large.perNode > small.perNode*3/2 {
		t.Errorf("one more node costs %s at 5,000 and %s at 500, which is not about the same",
			large.perNode, small.perNode)
	}
}
