// Package fastlab is what the fast path's tests and the benchmarks share: nodes
// with Podway or kube-proxy, and a way to tell which path packets took.
package fastlab

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// Forwarded counts the packets that the nodes have forwarded along the normal
// path. The fast path leaves these counters of the kernel alone.
func Forwarded(t lab.T, nodes ...*lab.Node) (packets int) {
	t.Helper()
	for _, n := range nodes {
		read := func(name string) []string {
			var data []byte
			lab.Must(t, "reading "+name, n.Do(func() (err error) {
				data, err = os.ReadFile("/proc/thread-self/net/" + name)
				return err
			}))
			return strings.Fields(string(data))
		}
		// The first file has a line of names and a line of values; the second has pairs.
		v4, v6 := read("snmp"), read("snmp6")
		width := slices.Index(v4[1:], "Ip:") + 1
		for _, field := range []string{
			v4[slices.Index(v4, "ForwDatagrams")+width], v6[slices.Index(v6, "Ip6OutForwDatagrams")+1],
		} {
			count, err := strconv.Atoi(field)
			lab.Must(t, "reading a counter", err)
			packets += count
		}
	}
	return packets
}

// StartPodway runs podwayd on a site's nodes, from a cluster file.
func StartPodway(t testing.TB, site *lab.Site, flags ...string) *testkit.Cluster {
	t.Helper()
	return testkit.NewFileCluster(t, site).Start(flags...)
}

// StartEncrypted runs podwayd with WireGuard on a site's two nodes, which exchange keys through an API server.
func StartEncrypted(t testing.TB, site *lab.Site) *testkit.Cluster {
	t.Helper()
	c := testkit.NewCluster(t, site).Start("--encryption=wireguard")
	WaitForRoutes(t, site.Nodes[0], site.Nodes[1], owned.WireGuard)
	return c
}

// WaitForRoutes waits until two nodes reach each other's pods over a link.
func WaitForRoutes(t lab.T, a, b *lab.Node, link string) {
	t.Helper()
	for from, to := range map[*lab.Node]*lab.Node{a: b, b: a} {
		for _, podRange := range to.Ranges {
			lab.Eventually(t, fmt.Sprintf("%s reaches %s over %s", from.Name, podRange, link), func() error {
				filter := &netlink.Route{Dst: netipx.PrefixIPNet(podRange)}
				routes, err := from.Netlink.RouteListFiltered(netlink.FAMILY_ALL, filter, netlink.RT_FILTER_DST)
				if err == nil && (len(routes) == 0 || routes[0].LinkIndex != from.Link(link).Attrs().Index) {
					err = fmt.Errorf("the routes are %v", routes)
				}
				return err
			})
		}
	}
}

// Programs lists the eBPF programs on the ingress of a node's link, on tcx or in tc filters.
func Programs(t lab.T, node *lab.Node, index int) (ids []ebpf.ProgramID) {
	t.Helper()
	lab.Must(t, "listing programs", node.Do(func() error {
		if NoTCX() {
			return nil
		}
		result, err := link.QueryPrograms(link.QueryOptions{Target: index, Attach: ebpf.AttachTCXIngress})
		if err != nil {
			return err
		}
		for _, p := range result.Programs {
			ids = append(ids, p.ID)
		}
		return nil
	}))
	filters, err := node.Netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}},
		netlink.HANDLE_MIN_INGRESS)
	lab.Must(t, "listing tc filters", err)
	for _, filter := range filters {
		if bpf, ok := filter.(*netlink.BpfFilter); ok {
			ids = append(ids, ebpf.ProgramID(bpf.Id))
		}
	}
	return ids
}

// NoTCX says that the kernel is older than 6.6, as under "make test-vm".
func NoTCX() bool {
	const loopback = 1
	_, err := link.QueryPrograms(link.QueryOptions{Target: loopback, Attach: ebpf.AttachTCXIngress})
	return errors.Is(err, unix.EINVAL) || errors.Is(err, ebpf.ErrNotSupported)
}
