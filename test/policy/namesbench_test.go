//go:build bench

package policy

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

// BenchmarkDNSWait times a lookup whose answer opens a new address: first with no
// address open on the node, and then while 40 other pods have 1,024 each.
func BenchmarkDNSWait(b *testing.B) {
	const otherPods, answersEach, addrsPerAnswer, lookups = 40, 16, 64, 60
	c := testkit.NewCluster(b, lab.NewThreeNodes(b, lab.IPv4))
	s, n := newScene(b, c), c.Nodes[0]
	installDefinition(s)
	lab.Eventually(b, "the API serves the definition", func() error {
		_, err := s.API.Request(http.MethodGet, clusterPolicies, "", "")
		return err
	})
	s.clusterPolicy("names", "Admin", 1, `egress: [{action: Accept, to: [{domainNames: ["*.shop.test"]}]}]`)
	c.Start("--cluster-dns", c.Nodes[1].Addrs[0].String())

	zone, next := map[string][]netip.Addr{}, netip.MustParseAddr("198.18.0.1")
	add := func(name string, count int) {
		for range count {
			zone[name], next = append(zone[name], next), next.Next()
		}
	}
	for i := range answersEach {
		add(fmt.Sprintf("many%d.shop.test.", i), addrsPerAnswer)
	}
	for i := range 2 * lookups {
		add(fmt.Sprintf("one%d.shop.test.", i), 1)
	}
	server := c.Nodes[1].Addrs[0]
	s.serveDNS(c.Nodes[1].Host, server, zone)

	pod := s.run(n, "timed")
	medianWait := func(first int) time.Duration {
		var waits []time.Duration
		for i := range lookups {
			time.Sleep(5 * time.Millisecond)
			began := time.Now()
			s.resolve(pod, "udp", server, fmt.Sprintf("one%d.shop.test.", first+i))
			waits = append(waits, time.Since(began))
		}
		slices.Sort(waits)
		return waits[len(waits)/2]
	}
	alone := medianWait(0)
	for i := range otherPods {
		other := s.run(n, fmt.Sprint("other", i))
		for answer := range answersEach {
			s.resolve(other, "udp", server, fmt.Sprintf("many%d.shop.test.", answer))
		}
	}
	crowded := medianWait(lookups)

	open := strings.Count(n.Run(testkit.Path("nft"), "list table inet "+owned.PolicyTable), " . 198.18.")
	if want := otherPods*answersEach*addrsPerAnswer + 2*lookups; open != want {
		b.Fatalf("%d addresses are open, want %d", open, want)
	}
	b.ReportMetric(alone.Seconds()*1000, "ms-alone")
	b.ReportMetric(crowded.Seconds()*1000, "ms-crowded")
	if crowded > 3*alone {
		b.Errorf("an answer waits %s beside other pods' addresses, and %s without them", crowded, alone)
	}
}
