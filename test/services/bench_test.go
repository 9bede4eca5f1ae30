//go:build bench

package services

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

var (
	sizes       = flag.String("sizes", "1000,10000", "numbers of Services, in rising order")
	longestSync = flag.Duration("longest-sync", 20*time.Minute, "after which a proxy's first sync is given up")
)

const slicesPath = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/"

// iptablesMode uses the legacy back end, since the other does not load 10,000 Services within minutes.
const iptablesMode = "iptables-legacy"

func benchAddr(i int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 97, byte(i >> 8), byte(i)}), 80)
}

func endpointsJSON(addrs []netip.Addr) string {
	var endpoints []string
	for _, addr := range addrs {
		endpoints = append(endpoints, fmt.Sprintf(`{"addresses": ["%s"]}`, addr))
	}
	return `"endpoints": [` + strings.Join(endpoints, ",") + "]"
}

// createServices gives each five endpoints of its own, which do not exist.
func createServices(t *testing.T, api *testkit.APIServer, from, to int) {
	const workers = 16
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			for i := from + worker; i < to; i += workers {
				var addrs []netip.Addr
				for j := range byte(5) {
					addrs = append(addrs, netip.AddrFrom4([4]byte{10, 200 + j, byte(i >> 8), byte(i)}))
				}
				for path, object := range map[string]string{
					servicesPath: fmt.Sprintf(`{"metadata": {"name": "s%d"}, "spec": {"clusterIP": "%s",
  "ports": [{"port": 80}]}}`, i, benchAddr(i).Addr()),
					slicesPath: fmt.Sprintf(
						`{"metadata": {"name": "s%d", "labels": {"kubernetes.io/service-name": "s%[1]d"}},
  "addressType": "IPv4", "ports": [{"name": "", "port": %d}], %s}`, i, targetPort, endpointsJSON(addrs)),
				} {
					if _, err := api.Request(http.MethodPost, path, "application/json", object); err != nil {
						t.Error(err)
						return
					}
				}
			}
		})
	}
	running.Wait()
}

// contender is one proxy, on a node of its own. The Service of its number leads to five of its six servers.
type contender struct {
	name    string
	number  int
	node    *lab.Node
	client  *lab.Host
	servers []backend

	sync, change time.Duration
	memory       float64
	rates        []float64
}

// leaveOut sets the endpoints to all servers but one.
func (c *contender) leaveOut(api *testkit.APIServer, server int) {
	var addrs []netip.Addr
	for i, b := range c.servers {
		if i != server {
			addrs = append(addrs, b.addrs[0])
		}
	}
	api.Patch(fmt.Sprint(slicesPath, "s", c.number), "{"+endpointsJSON(addrs)+"}")
}

// until returns how long it takes until a server answers, or 0 if that is too long.
func (c *contender) until(server string, pause time.Duration) time.Duration {
	for began := time.Now(); time.Since(began) < *longestSync; time.Sleep(pause) {
		if probe(c.client, lab.TCP, benchAddr(c.number), 20*time.Millisecond).who == server {
			return time.Since(began)
		}
	}
	return 0
}

// measure starts the proxy on an empty node, and ends it. Its rules stay.
func (c *contender) measure(t *testing.T, cluster *testkit.Cluster) {
	c.leaveOut(cluster.API, 0)
	c.node.Sh("nft delete table inet podway-services || true; nft delete table ip kube-proxy || true")
	if c.name == iptablesMode {
		c.node.Run(testkit.Path("iptables-legacy"), "-t", "nat", "-F")
	}
	var process *lab.Process
	var base float64
	if c.name == "podway" {
		cluster.StartDaemon(c.node, "--remove-service-rules")
		c.node.WaitReady()
		time.Sleep(3 * time.Second) // until it has returned its garbage
		base = testkit.UsageOf(t, c.node.Daemon).Resident
		_ = c.node.Daemon.Stop(syscall.SIGTERM)
		cluster.StartDaemon(c.node, proxyFlag)
		process = c.node.Daemon
	} else {
		process = startKubeProxy(t, cluster.API, c.node, c.name)
	}
	defer func() { _ = process.Stop(syscall.SIGKILL) }()
	c.sync, c.change, c.rates = c.until(c.servers[1].Name, 2*time.Millisecond), 0, nil
	if c.sync == 0 {
		return
	}
	c.node.Run(testkit.Path("conntrack"), "--flush") // the tries before the sync left entries that are not translated
	var changes []time.Duration
	// Only one probe in five picks the new endpoint, so a short time needs many samples.
	for began := time.Now(); len(changes) < 5 || time.Since(began) < 30*time.Second; {
		time.Sleep(1200 * time.Millisecond) // past kube-proxy's --min-sync-period
		returning := len(changes) % len(c.servers)
		c.leaveOut(cluster.API, (returning+1)%len(c.servers))
		changes = append(changes, c.until(c.servers[returning].Name, 0))
	}
	slices.Sort(changes)
	c.change, c.memory = changes[len(changes)/2], testkit.UsageOf(t, process).Resident-base
}

// connectionRate counts handshakes per second of the one thread in which the kernel makes them.
func (c *contender) connectionRate(t *testing.T) (rate float64) {
	const fewest, sampleTime = 10, 10 * time.Millisecond
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	to := &unix.SockaddrInet4{Addr: benchAddr(c.number).Addr().As4(), Port: 80}
	lab.Must(t, "connecting", c.client.Do(func() error {
		var began, ended unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &began)
		connections := 0.0
		for start := time.Now(); connections < fewest || time.Since(start) < sampleTime; connections++ {
			fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
			if err != nil {
				return err
			}
			_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
			err = unix.Connect(fd, to)
			_ = unix.Close(fd)
			if err != nil {
				return err
			}
		}
		_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &ended)
		rate = connections / time.Duration(ended.Nano()-began.Nano()).Seconds()
		return nil
	}))
	return rate
}

// measureRates takes many short turns in shuffled order, so that all contenders meet the same state of the machine.
func measureRates(t *testing.T, contenders []*contender) {
	const rounds = 400
	random := rand.New(rand.NewPCG(1, 0))
	for range rounds {
		for _, i := range random.Perm(len(contenders)) {
			contenders[i].rates = append(contenders[i].rates, contenders[i].connectionRate(t))
		}
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// rateBeside is the median of the rounds' ratios.
func (c *contender) rateBeside(other *contender) float64 {
	var ratios []float64
	for round, rate := range c.rates {
		ratios = append(ratios, rate/other.rates[round])
	}
	return median(ratios)
}

func checkTargets(t *testing.T, size int, podway, nftables, iptables *contender) {
	if podway.sync == 0 || nftables.sync == 0 {
		t.Fatalf("%d Services: a first sync was given up, so nothing can be compared", size)
	}
	atLeast := func(what string, got, least float64) {
		if got < least {
			t.Errorf("%d Services: %s is %.3f times as good, and must be %.2f", size, what, got, least)
		}
	}
	atLeast("the first sync", nftables.sync.Seconds()/podway.sync.Seconds(), 2)
	atLeast("one change", nftables.change.Seconds()/podway.change.Seconds(), 2)
	atLeast("memory", nftables.memory/podway.memory, 2)
	atLeast("the rate of connections beside nftables", podway.rateBeside(nftables), 0.97) // the noise is 3%
	if iptables.sync > 0 {
		atLeast("the rate of connections beside "+iptables.name, podway.rateBeside(iptables), 1)
	}
}

// scaling is what must be the same at every size. The rate is a share of that of kube-proxy's nftables mode, whose
// maps make it flat too, since the machine's speed differs between the sizes' turns.
type scaling struct {
	change time.Duration
	rate   float64
}

func checkScaling(t *testing.T, small, large scaling) {
	if large.change > small.change*3/2 {
		t.Errorf("one change takes %s with most Services and %s with fewest, which is not about the same",
			large.change, small.change)
	}
	if large.rate < small.rate*0.9 {
		t.Errorf("the rate of connections is %.2f with most Services and %.2f with fewest, which is not about the same",
			large.rate, small.rate)
	}
}

func TestBenchmark(t *testing.T) {
	site := lab.NewSite(t, lab.IPv4)
	contenders := []*contender{{name: "podway"}, {name: "nftables"}, {name: iptablesMode}}
	for _, c := range contenders {
		c.node = site.AddNode(site.Near)
	}
	cluster := testkit.NewCluster(t, site).Start()
	grantRights(t, cluster.API)
	for i, c := range contenders {
		c.number, c.client = i, c.node.AddPod("client").Host
		for j := range 6 {
			pod := c.node.AddPod(fmt.Sprint("server", j))
			c.servers = append(c.servers, newBackend(t, pod.Host, pod.Addrs, c.node.Name))
		}
	}
	_ = contenders[0].node.Daemon.Stop(syscall.SIGTERM)
	created := 0
	var bySize []scaling
	for text := range strings.SplitSeq(*sizes, ",") {
		size, err := strconv.Atoi(text)
		lab.Must(t, "reading -sizes", err)
		createServices(t, cluster.API, created, size)
		created = size
		for _, c := range contenders {
			c.measure(t, cluster)
		}
		synced := slices.DeleteFunc(slices.Clone(contenders), func(c *contender) bool { return c.sync == 0 })
		measureRates(t, synced)
		for _, c := range contenders {
			if c.sync == 0 {
				fmt.Printf("%6d Services  %-15s  first sync over %s\n", size, c.name, *longestSync)
				continue
			}
			fmt.Printf("%6d Services  %-15s  first sync %6.2f s  one change %7.1f ms  memory %4.0f MiB  %6.0f "+
				"connections per CPU-second, Podway %.3f times that\n",
				size, c.name, c.sync.Seconds(), c.change.Seconds()*1000, c.memory, median(c.rates),
				contenders[0].rateBeside(c))
		}
		podway, nftables := contenders[0], contenders[1]
		checkTargets(t, size, podway, nftables, contenders[2])
		bySize = append(bySize, scaling{podway.change, podway.rateBeside(nftables)})
	}
	checkScaling(t, bySize[0], bySize[len(bySize)-1])
}
