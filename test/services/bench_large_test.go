//go:build bench

package services

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// The targets for large Services.
const (
	mostCPUPerChange, longestWait = 100 * time.Millisecond, time.Second
	mostMiB                       = 200
)

// endpointsPerSlice is the default of kube-controller-manager.
const endpointsPerSlice = 100

// shape is one large Service. Its endpoints do not exist.
type shape struct {
	name                       string
	ports, external, endpoints int
	affinity                   string
}

var shapes = []shape{
	{name: "endpoints", ports: 1, endpoints: 20_000, affinity: "None"},
	{name: "affinity", ports: 10, endpoints: 1000, affinity: "ClientIP"},
	{name: "addresses", ports: 100, external: 10, endpoints: 1000, affinity: "None"},
}

func (s shape) addrs(slice int) (addrs []netip.Addr) {
	for i := range endpointsPerSlice {
		addrs = append(addrs, netip.AddrFrom4([4]byte{10, 210, byte(slice), byte(1 + i)}))
	}
	return addrs
}

// create makes the slices first, so that the daemon meets the whole Service at once.
func (s shape) create(t *testing.T, api *testkit.APIServer) {
	var ports []string
	for i := range s.ports {
		ports = append(ports, fmt.Sprintf(`{"name": "p%d", "port": %[1]d}`, 1000+i))
	}
	var external []netip.Addr
	for i := range s.external {
		external = append(external, netip.AddrFrom4([4]byte{198, 51, 100, byte(1 + i)}))
	}
	post := func(path, object string) {
		_, err := api.Request(http.MethodPost, path, "application/json", object)
		lab.Must(t, "creating "+s.name, err)
	}
	for slice := range s.endpoints / endpointsPerSlice {
		post(slicesPath, fmt.Sprintf(`{"metadata": {"name": "%s-%d", "labels": {"kubernetes.io/service-name": %[1]q}},
  "addressType": "IPv4", "ports": [%[3]s], %s}`,
			s.name, slice, strings.Join(ports, ","), endpointsJSON(s.addrs(slice))))
	}
	post(servicesPath, fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"ports": [%s], "externalIPs": %s,
  "sessionAffinity": %q}}`, s.name, strings.Join(ports, ","), list(external), s.affinity))
}

// bystander is a small Service whose one endpoint is changed right after each change to a large Service.
type bystander struct {
	*contender
	api     *testkit.APIServer
	changes int
}

// wait changes the endpoint, and returns how long it takes until packets follow.
func (b *bystander) wait() time.Duration {
	b.changes++
	server := b.servers[b.changes%len(b.servers)]
	b.api.Patch(slicesPath+"s0", "{"+endpointsJSON(server.addrs)+"}")
	return b.until(server.Name, time.Millisecond)
}

// TestBenchmarkLargeServices has all shapes in the cluster by the end. A change's CPU time is that of the whole
// daemon, with its time in the kernel, and includes the bystander's change.
func TestBenchmarkLargeServices(t *testing.T) {
	const changes = 40
	site := lab.NewSite(t, lab.IPv4)
	n := site.AddNode(site.Near)
	cluster := testkit.NewCluster(t, site)
	grantRights(t, cluster.API)
	cluster.Start(proxyFlag)
	createServices(t, cluster.API, 0, 1)
	small := &bystander{contender: &contender{client: n.AddPod("client").Host}, api: cluster.API}
	for i := range 2 {
		pod := n.AddPod(fmt.Sprint("server", i))
		small.servers = append(small.servers, newBackend(t, pod.Host, pod.Addrs, n.Name))
	}
	small.wait()
	checkWait := func(when string, wait time.Duration) {
		fmt.Printf("%-32s another Service waits %6.1f ms\n", when, wait.Seconds()*1000)
		if wait == 0 || wait > longestWait {
			t.Errorf("%s: another Service waits %s, and the limit is %s", when, wait, longestWait)
		}
	}
	for _, s := range shapes {
		s.create(t, cluster.API)
		checkWait(s.name+": created", max(small.wait(), small.wait()))
		if listed := n.Run(testkit.Bin("podwayctl"), "services", s.name, "--data-dir", n.DataDir); !strings.Contains(
			listed, fmt.Sprintf(" and %d more", s.endpoints-1)) {
			t.Fatalf("%s is not served in full:\n%.1000s", s.name, listed)
		}
		var waits, costs []time.Duration
		began := testkit.UsageOf(t, n.Daemon).CPU
		for i := range changes { // an endpoint leaves, and comes back
			slice := i / 2 % (s.endpoints / endpointsPerSlice)
			before := testkit.UsageOf(t, n.Daemon).CPU
			cluster.API.Patch(fmt.Sprint(slicesPath, s.name, "-", slice), "{"+endpointsJSON(s.addrs(slice)[1-i%2:])+"}")
			waits = append(waits, small.wait())
			time.Sleep(250 * time.Millisecond) // for the work that follows a write
			costs = append(costs, testkit.UsageOf(t, n.Daemon).CPU-before)
		}
		mean := (testkit.UsageOf(t, n.Daemon).CPU - began) / changes
		checkWait(s.name+": one endpoint changed", slices.Max(waits))
		fmt.Printf("%-32s %.1f ms of CPU on average, and %.1f ms at most\n", "", mean.Seconds()*1000,
			slices.Max(costs).Seconds()*1000)
		if mean > mostCPUPerChange {
			t.Errorf("%s: one change takes %s of CPU, and the limit is %s", s.name, mean, mostCPUPerChange)
		}
	}

	// Another program's write makes the daemon compare the whole table, as it also does once a minute.
	n.Run("nft", "add chain inet "+owned.ServicesTable+" foreign")
	var waits []time.Duration
	for began := time.Now(); time.Since(began) < 2*longestWait; {
		waits = append(waits, small.wait())
	}
	checkWait("a full comparison", slices.Max(waits))
	peak := testkit.UsageOf(t, n.Daemon).Peak
	fmt.Printf("the daemon's peak is %.0f MiB resident\n", peak)
	if peak > mostMiB {
		t.Errorf("the daemon's peak is %.0f MiB, and the limit is %d", peak, mostMiB)
	}
}
