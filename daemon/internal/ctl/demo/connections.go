package demo

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
)

const timeout = 5 * time.Second

// party is a pod, a node or the outside host.
type party struct {
	*lab.Host
	node  *lab.Node // nil outside
	addrs []netip.Addr
}

func (p party) isPod() bool { return p.node != nil && p.Host != p.node.Host }

type connection struct {
	From string     `json:"from"`
	To   string     `json:"to"`
	Addr netip.Addr `json:"address"`
	Path string     `json:"path"`
	// Source is the client's address as it sees it, and Seen as the server does.
	Source netip.Addr `json:"source,omitzero"`
	Seen   netip.Addr `json:"seen,omitzero"`
	OK     bool       `json:"ok"`
}

func (d *demo) showConnections() {
	var parties []party
	for _, p := range d.pods {
		parties = append(parties, party{p.Host, p.Node, p.Addrs})
	}
	for _, n := range d.site.Nodes {
		parties = append(parties, party{n.Host, n, n.Addrs})
	}
	rows := [][]string{{"FROM", "TO", "PATH", "SEEN AS (IPv4)", "SEEN AS (IPv6)", "RESULT"}}
	for _, from := range parties {
		for _, to := range append(slices.Clip(parties), party{d.site.Outside, nil, d.site.OutsideAddrs}) {
			if from.Host == to.Host || !from.isPod() && !to.isPod() {
				continue
			}
			v4, v6 := d.connect(from, to, 0), d.connect(from, to, 1)
			d.report.Connections = append(d.report.Connections, v4, v6)
			result := "own address"
			if !v4.OK || !v6.OK {
				result = "FAILED"
			} else if to.node == nil {
				result = "node's address"
			}
			path := strings.Join(slices.Compact([]string{v4.Path, v6.Path}), "/")
			rows = append(rows, []string{from.Name, to.Name, path, seen(v4), seen(v6), result})
		}
	}
	d.say("\nTCP with full-size segments, and the source address that each server saw:\n")
	d.table(rows)
}

func seen(c connection) string {
	if !c.Seen.IsValid() {
		return "-"
	}
	return c.Seen.String()
}

func (d *demo) connect(from, to party, family int) connection {
	c := connection{From: from.Name, To: to.Name, Addr: to.addrs[family], Path: d.path(from, to, family)}
	session, err := from.Dial(lab.TCP, netip.AddrPortFrom(c.Addr, lab.EchoPort), timeout)
	if err != nil {
		d.fail("%s cannot reach %s: %v", c.From, c.To, err)
		return c
	}
	_ = session.Close()
	c.Source, c.Seen = session.Own, session.Seen
	want := c.Source
	if to.node == nil {
		want = from.node.Addrs[family]
	} else if from.isPod() {
		want = from.addrs[family]
	}
	c.OK = c.Seen == want
	if !c.OK {
		d.fail("%s saw %s as %s, not as %s", c.To, c.From, c.Seen, want)
	}
	return c
}

// path asks the kernel of the client's node which link it would take.
func (d *demo) path(from, to party, family int) string {
	switch to.node {
	case from.node:
		return "local"
	case nil:
		return "masqueraded"
	}
	var options netlink.RouteGetOptions
	if from.isPod() {
		options.SrcAddr = owned.NodeAddr(from.node.Ranges[family]).AsSlice()
	}
	routes, err := from.node.Netlink.RouteGetWithOptions(to.addrs[family].AsSlice(), &options)
	if err != nil || len(routes) == 0 {
		return string(status.NoPath)
	}
	link, err := from.node.Netlink.LinkByIndex(routes[0].LinkIndex)
	lab.Must(d, "finding a route's link", err)
	if link.Attrs().Name == owned.Tunnel {
		return string(status.Tunnelled)
	}
	return string(status.Direct)
}

func (d *demo) table(rows [][]string) {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, "  "+strings.Join(row, "\t"))
	}
	_ = w.Flush()
	d.say("%s", strings.TrimSuffix(text.String(), "\n"))
}
