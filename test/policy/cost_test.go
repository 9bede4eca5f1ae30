//go:build bench

package policy

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func peakMiB(b *testing.B, n *lab.Node) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.Daemon.PID()))
	lab.Must(b, "reading the daemon's memory", err)
	peakKiB, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	return peakKiB >> 10
}

// The policies share the namespace of the node's pod, and each has a selector and a port of its own.
func BenchmarkPoliciesThatSelectNoLocalPod(b *testing.B) {
	site := lab.NewSite(b, lab.IPv4)
	n := site.AddNode(site.Near)
	s := newScene(b, testkit.NewCluster(b, site).Start())
	s.run(n, "local")
	took, peak, created := map[int]time.Duration{}, 0, 0
	for _, count := range []int{1000, 3000, 10000} {
		_ = n.Daemon.Stop(syscall.SIGTERM)
		inParallel(count-created, func(i int) {
			s.API.Create(policiesOf(s.namespace), fmt.Sprintf(`{metadata: {name: p%d}, spec: {
				podSelector: {matchLabels: {app: app%[1]d}},
				ingress: [{from: [{podSelector: {matchLabels: {client: app%[1]d}}}], ports: [{port: %d}]}]}}`,
				created+i, 1+created+i))
		})
		created = count
		took[count] = median(measure(3, func(int) time.Duration {
			_ = n.Daemon.Stop(syscall.SIGTERM)
			nft(n, "flush ruleset")
			start := time.Now()
			s.StartDaemon(n)
			lab.Eventually(b, "the table is written", func() error {
				_, err := listTable(n, "--terse")
				return err
			})
			return time.Since(start)
		}))
		n.WaitReady()
		peak = peakMiB(b, n)
		fmt.Printf("first write of %5d policies  %6.0f ms after the start, peak %d MiB\n",
			count, took[count].Seconds()*1000, peak)
	}
	if took[10000] > 12*took[1000] || peak >= 100 {
		b.Error("missed the target: 10,000 policies cost at most 12 times 1,000, and under 100 MiB")
	}
}

// Two like nodes take turns, so that the machine's load weighs on both alike.
func BenchmarkADDWithManyConnections(b *testing.B) {
	const entries = 100_000
	site := lab.NewSite(b, lab.IPv4)
	idle, busy := site.AddNode(site.Near), site.AddNode(site.Near)
	s := newScene(b, testkit.NewCluster(b, site).Start())
	for i := range entries {
		client, server := net.IPv4(198, 18+byte(i>>16), byte(i>>8), byte(i)).To4(), net.IPv4(203, 0, 113, 9).To4()
		lab.Must(b, "adding a conntrack entry", busy.Netlink.ConntrackCreate(netlink.ConntrackTable, unix.AF_INET,
			&netlink.ConntrackFlow{
				FamilyType: unix.AF_INET, TimeOut: 600,
				Forward: netlink.IPTuple{
					SrcIP: client, DstIP: server, Protocol: unix.IPPROTO_UDP, SrcPort: 1, DstPort: 2,
				},
				Reverse: netlink.IPTuple{
					SrcIP: server, DstIP: client, Protocol: unix.IPPROTO_UDP, SrcPort: 2, DstPort: 1,
				},
			}))
	}
	s.policy("deny", denyAll)
	s.waitEnforcing(true)
	adds := map[*lab.Node][]time.Duration{}
	for i := range samples {
		for _, n := range site.Nodes {
			pod := s.schedule(n, fmt.Sprint(n.Name, "-", i))
			time.Sleep(pause) // as a kubelet takes to make the sandbox
			start := time.Now()
			lab.Must(b, "adding a pod", pod.Add())
			adds[n] = append(adds[n], time.Since(start))
			lab.Must(b, "deleting a pod", pod.Del())
		}
	}
	without := median(slices.Sorted(slices.Values(adds[idle])))
	with := median(slices.Sorted(slices.Values(adds[busy])))
	fmt.Printf("ADD under a policy: median %.1f ms with no conntrack entries, %.1f ms with %d\n",
		without.Seconds()*1000, with.Seconds()*1000, entries)
	if with > without*3/2 {
		b.Error("missed the target: ADD with 100,000 conntrack entries takes at most 1.5 times as long")
	}
}
