//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/report"
)

// awaitNoIPTablesServices makes sure that rules left from the first mode cannot pass a test of the second.
func (s *scene) awaitNoIPTablesServices() {
	for _, n := range s.Nodes {
		s.await("the iptables rules are gone from "+n.Name, func() error {
			if rules := n.Shell("iptables-save; ip6tables-save"); strings.Contains(rules, "KUBE-SERVICES") {
				return fmt.Errorf("they are:\n%s", rules)
			}
			return nil
		})
	}
}

func clusterIPSpreadsConnections(s *scene) {
	s.Apply(deployment("web", "topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, "+
		"whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]") +
		service("web", "clusterIP: 10.97.152.214, selector: {app: web}, ports: [{port: 80, targetPort: 3000}]"))
	for _, replicas := range []int{1, 3} {
		s.Kubectl("scale", "deployment/web", fmt.Sprint("--replicas=", replicas))
		servers := s.pods("web", replicas)
		for _, client := range s.clients {
			for family, addr := range s.clusterIPs("web") {
				// tally returns how many connections each server got.
				tally := func(count int, timeout time.Duration) (map[string]int, error) {
					answers, err := client.do(report.Errand{
						Network: "tcp", To: hostAndPort(addr, 80), Count: count, Timeout: timeout,
					})
					shares := map[string]int{}
					for _, answer := range answers {
						shares[answer.Server]++
						if answer.Client != client.addrs[family] {
							s.t.Fatalf("%s saw %s as %s", answer.Server, client.name, answer.Client)
						}
					}
					return shares, err
				}
				s.await("kube-proxy knows every replica", func() error {
					shares, err := tally(30, time.Second)
					if err == nil && (len(shares) != replicas || shares[servers[0].name] == 0) {
						return fmt.Errorf("the shares are %v", shares)
					}
					return err
				})
				shares, err := tally(300, requestTimeout)
				lab.Must(s.t, "connecting from "+client.name, err)
				for _, server := range servers {
					// kube-proxy draws at random. 45 is 5.5 standard deviations.
					if got, want := shares[server.name], 300/replicas; got < want-45 || got > want+45 {
						s.t.Errorf("%s got %d of 300 connections from %s to %s", server.name, got, client.name, addr)
					}
				}
			}
		}
	}
}

func podReachesItself(s *scene) {
	for i, backend := range s.backends() {
		s.passSoon(trips(backend, s.clusterIPs(backend.name), 80, backend, false)...)
		s.pass(trips(backend, s.node(backend.node).Addrs, uint16(backendHostPort+i), backend, false)...)
	}
}

func clusterDNS(s *scene) {
	for _, client := range s.clients {
		for _, backend := range s.backends() {
			s.passSoon(trip{from: client, network: "tcp", to: backend.name + ":80", server: backend.name})
		}
	}
}

func (s *scene) everyone() []peer { return slices.Concat([]peer{s.outside}, s.machines, s.clients) }

func nodePort(s *scene) {
	for i, backend := range s.backends() {
		for _, entry := range s.Nodes {
			for _, from := range s.everyone() {
				s.passSoon(trips(from, entry.Addrs, uint16(backendNodePort+i), backend, false)...)
			}
		}
	}
}

func nodePortWithLocalPolicy(s *scene) {
	for i, backend := range s.backends() {
		port := uint16(backendLocalNodePort + i)
		for _, from := range s.everyone() {
			s.passSoon(trips(from, s.node(backend.node).Addrs, port, backend, from.node != backend.node)...)
		}
		// kube-proxy lets pods in at any node, and leaves their source address.
		for _, entry := range s.Nodes {
			for _, from := range s.clients {
				s.passSoon(trips(from, entry.Addrs, port, backend, false)...)
			}
		}
	}
}

func hostPort(s *scene) {
	for i, backend := range s.backends() {
		for _, from := range s.everyone() {
			s.pass(trips(from, s.node(backend.node).
				Addrs, uint16(backendHostPort+i), backend, from.node != backend.node)...)
		}
	}
}

// A packet's mark passes to the tunnel packet around it. kube-proxy then
// masquerades that too, which spoils its checksum. Today's kube-proxy clears
// its mark, so the test sets it again, as older ones left it.
func markedPacketIsMasqueradedOnce(s *scene) {
	entry, backend := s.node("node2"), s.backends()[1]
	requests := trips(s.outside, entry.Addrs, backendNodePort+1, backend, false)
	s.passSoon(requests...)
	entry.Shell(`ethtool -K eth0 tx off
nft 'add table inet stale; add chain inet stale mark_again { type filter hook postrouting priority 200; }'
nft 'add rule inet stale mark_again oifname "pw-*" ct status dnat meta mark set meta mark | 0x4000 counter'`)
	defer entry.Shell("nft delete table inet stale; ethtool -K eth0 tx on")
	s.pass(requests...) // among them UDP, which does not try again

	if rules := entry.Shell("nft list table inet stale"); strings.Contains(rules, "packets 0 ") {
		s.t.Errorf("no packet was marked:\n%s", rules)
	}
	if translated := entry.Shell("conntrack -L -p udp --dport 4789 --src-nat 2>/dev/null"); translated != "" {
		s.t.Errorf("tunnel packets were masqueraded:\n%s", translated)
	}
	if count := s.node(backend.node).
		Shell(`awk '/^Udp:/ && !c { for (i = 1; i <= NF; i++) if ($i == "InCsumErrors") c = i; next }
/^Udp:/ { print $c }' /proc/net/snmp`); count != "0\n" {
		s.t.Errorf("%s counts %q bad UDP checksums", backend.node, count)
	}
}
