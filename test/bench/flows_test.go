//go:build bench

package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/fastlab"
	"github.com/podway/podway/test/testkit"
)

// TestFlowCost compares two nodes that record flows with two that do not.
func TestFlowCost(t *testing.T) {
	off, on := flowPath(t, "flows off"), flowPath(t, "flows on", "--flows")
	for _, c := range []struct {
		workload
		floor, goal float64
	}{{roundTrips, 0.95, 0.99}, {crowdTrips, 0.95, 0.99}, {stream, 0.95, 0.99}, {connections, 0.90, 0.97}} {
		for family, name := range families {
			t.Run(c.name+", "+name, func(t *testing.T) {
				judge(t, "on against off", flowRatio(t, off, on, c.workload, family), c.floor, c.goal)
			})
		}
	}
	t.Run("connections lost at 10,000 a second", func(t *testing.T) { lostConnections(t, on) })
	t.Run("100,000 distinct flows", func(t *testing.T) { distinctFlows(t, off, on) })
	t.Run("a full history of steady flows", func(t *testing.T) {
		dataDir := t.TempDir()
		writeSteadyHistory(t, filepath.Join(dataDir, "flows"))
		timeQueries(t, on.nodes[0].Host, dataDir, "-n", "team-3")
	})
	fmt.Println(hardware())
}

// judge prints a figure, and fails if it is on the wrong side of the floor.
func judge(t *testing.T, what string, got, floor, goal float64) {
	t.Helper()
	reaches := func(limit float64) bool { return goal > floor && got >= limit || goal < floor && got <= limit }
	fmt.Printf("%s: %s: %.3f (floor %g, goal %g, goal met: %t)\n", t.Name(), what, got, floor, goal, reaches(goal))
	if !reaches(floor) {
		t.Errorf("%s misses the floor", what)
	}
}

func flowPath(t *testing.T, name subject, flags ...string) *path {
	site := lab.NewSite(t, lab.DualStack)
	first, second := site.AddNode(site.Near), site.AddNode(site.Near)
	fastlab.StartPodway(t, site, flags...)
	fastlab.WaitForRoutes(t, first, second, "eth0")
	client, server := first.AddPod("client"), second.AddPod("server")
	for _, n := range site.Nodes {
		testkit.WaitStatus(t, n, "has its fast path",
			func(s testkit.DaemonStatus) bool { return s.FastPath.State == "on" })
	}
	return &path{
		subject: name, client: client.Host, server: server.Host, serverAddrs: server.Addrs, port: serverPort,
		nodes: site.Nodes,
	}
}

func daemonTime(t *testing.T, p *path) (total time.Duration) {
	for _, n := range p.nodes {
		total += testkit.UsageOf(t, n.Daemon).CPU
	}
	return total
}

func flushConntrack(t *testing.T, p *path) {
	for _, n := range p.nodes {
		lab.Must(t, "flushing conntrack", n.Netlink.ConntrackTableFlush(netlink.ConntrackTable))
	}
}

// flowRatio is the median of many pairs of short samples. The daemons work in bursts, which a median would
// leave out. So their CPU over the whole time is added, as it would be to a thread that sends all the time.
func flowRatio(t *testing.T, off, on *path, w workload, family int) float64 {
	const duration = 5 * time.Second
	steps := map[*path]step{off: w.start(t, off, family), on: w.start(t, on, family)}
	sample := func(p *path) float64 {
		rate, err := p.sample(steps[p])
		lab.Must(t, "measuring", err)
		if w.opens {
			flushConntrack(t, p)
		}
		return rate
	}
	var ratios []float64
	start, offBefore, onBefore := time.Now(), daemonTime(t, off), daemonTime(t, on)
	for time.Since(start) < duration {
		ratios = append(ratios, sample(on)/sample(off), 1/(sample(off)/sample(on)))
	}
	elapsed := time.Since(start)
	withDaemons := float64(elapsed+daemonTime(t, off)-offBefore) / float64(elapsed+daemonTime(t, on)-onBefore)
	return quantile(ratios, 0.5) * withDaemons
}

// countedConnections sums what podwayctl shows on a node.
func countedConnections(t *testing.T, n *lab.Node, filters ...string) (total int) {
	out, _ := queryFlows(t, n.Host, n.DataDir, append(filters, "-o", "json")...)
	for line := range bytes.Lines(out) {
		var flow struct{ Connections int }
		lab.Must(t, "reading a flow", json.Unmarshal(line, &flow))
		total += flow.Connections
	}
	return total
}

func queryFlows(t *testing.T, on *lab.Host, dataDir string, flags ...string) (out []byte, cpu time.Duration) {
	cmd := exec.Command(testkit.Bin("podwayctl"), append([]string{"flows", "--data-dir", dataDir}, flags...)...)
	lab.Must(t, "asking for flows", on.Do(func() (err error) {
		out, err = cmd.Output()
		return err
	}))
	return out, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

// paced repeats a step at a rate a second, and returns the rate that it reached.
func paced(t *testing.T, from *lab.Host, count, rate int, each func(i int) error) float64 {
	start := time.Now()
	lab.Must(t, "sending", from.Do(func() (err error) {
		for i := 0; i < count && err == nil; i++ {
			if i%100 == 0 {
				time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(rate))))
			}
			err = each(i)
		}
		return err
	}))
	return float64(count) / time.Since(start).Seconds()
}

// showsWithin is the time in which a connection has to show.
const showsWithin = 15 * time.Second

func lostConnections(t *testing.T, on *path) {
	const count = 50_000
	own := *on
	own.port++
	connect := connections.start(t, &own, 0)
	rate := paced(t, own.client, count, 10_000, func(int) error {
		_, err := connect()
		return err
	})
	if rate < 9_900 {
		t.Errorf("the machine is too busy to make 10,000 connections a second")
	}
	flushConntrack(t, on)
	time.Sleep(showsWithin)
	for _, n := range on.nodes {
		got := countedConnections(t, n, "--port", fmt.Sprint(own.port), "--verdict", "allowed")
		fmt.Printf("%s: %s has %d of %d connections, made at %.0f a second\n", t.Name(), n.Name, got, count, rate)
		if got != count {
			t.Errorf("%s has lost connections", n.Name)
		}
	}
}

// distinctFlows has a pod send one UDP packet to each of 100,000 addresses and ports, which the node drops.
func distinctFlows(t *testing.T, off, on *path) {
	const count = 100_000
	peak := map[*path]float64{}
	for _, p := range []*path{off, on} {
		n := p.nodes[0]
		n.Run("nft", "add table ip theirs; add chain ip theirs forward { type filter hook forward priority 0; }; "+
			"add rule ip theirs forward ip daddr 198.18.0.0/15 drop")
		var conn *net.UDPConn
		lab.Must(t, "opening a socket", p.client.Do(func() (err error) {
			conn, err = net.ListenUDP("udp4", nil)
			return err
		}))
		before := daemonTime(t, p)
		paced(t, p.client, count, 10_000, func(i int) error {
			if i%500 == 0 {
				peak[p] = max(peak[p], testkit.UsageOf(t, n.Daemon).Resident)
			}
			addr := netip.AddrFrom4([4]byte{198, 18, byte(i >> 16), byte(i >> 8)})
			_, err := conn.WriteToUDPAddrPort([]byte("x"), netip.AddrPortFrom(addr, 1000+uint16(i&0xff)))
			return err
		})
		_ = conn.Close()
		for end := time.Now().Add(showsWithin); p == on && time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
			peak[p] = max(peak[p], testkit.UsageOf(t, n.Daemon).Resident)
		}
		fmt.Printf("%s: %s: the daemons took %s of CPU\n", t.Name(), p.subject, daemonTime(t, p)-before)
	}
	fmt.Printf("%s: %d are recorded one by one\n", t.Name(),
		countedConnections(t, on.nodes[0], "--to", "198.18.0.0/15"))
	judge(t, "added memory at the peak, MiB", peak[on]-peak[off], 40, 15)
	timeQueries(t, on.nodes[0].Host, on.nodes[0].DataDir, "--to", "198.18.0.7")
}

func timeQueries(t *testing.T, on *lab.Host, dataDir string, filter ...string) {
	for _, flags := range [][]string{nil, {"-o", "json"}, filter} {
		var times []float64
		for range 3 {
			_, cpu := queryFlows(t, on, dataDir, flags...)
			times = append(times, cpu.Seconds())
		}
		judge(t, fmt.Sprint("CPU seconds of flows ", flags), quantile(times, 0.5), 2, 0.3)
	}
}

// writeSteadyHistory fills the default limit with the hourly sums of 4,000 flows of 100 pods.
func writeSteadyHistory(t *testing.T, dir string) {
	const flows, limit = 4000, 64 << 20
	pod := func(i int) string {
		return fmt.Sprintf(`{"address":"10.244.%d.%d",`+
			`"pod":{"namespace":"team-%[1]d","name":"app-%[3]d-5d8f7c9b6d-x7k2p"},`+
			`"labels":{"app.kubernetes.io/name":"app-%[3]d"},"workload":"app-%[3]d","node":"node1"}`, i%10, i%250, i)
	}
	lab.Must(t, "making a folder", os.Mkdir(dir, 0o700))
	for hour, size := 1, 0; size < limit; hour++ {
		file, err := os.Create(filepath.Join(dir, fmt.Sprintf("summary-%010d-%010[1]d.jsonl", hour)))
		lab.Must(t, "writing a history", err)
		out, at := bufio.NewWriter(file), time.Now().Add(time.Duration(hour-100)*time.Hour).UTC().Format(time.RFC3339)
		for i := range flows {
			written, _ := fmt.Fprintf(out, `{"version":1,"time":%q,"first":%[1]q,"connections":60,"bytesSent":123456,`+
				`"bytesReceived":654321,"from":%s,"to":%s,"protocol":"TCP","port":8080,`+
				`"service":"","verdict":"allowed","node":"node1"}`+"\n",
				at, pod(i%100), pod(100+i/5))
			size += written
		}
		lab.Must(t, "writing a history", out.Flush())
		_ = file.Close()
	}
}
