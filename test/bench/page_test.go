//go:build bench

package bench

import (
	"fmt"
	"io"
	"strings"
)

// printPage prints the tables of docs/performance.md, with a dash for what was not measured.
func (r *results) printPage(w io.Writer) {
	r.printTraffic(w)
	r.printPods(w)
}

func printRow(w io.Writer, cells ...string) { fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | ")) }

func printHeader(w io.Writer, titles ...string) {
	fmt.Fprintln(w)
	printRow(w, titles...)
	fmt.Fprintf(w, "|%s\n", strings.Repeat("---|", len(titles)))
}

func (r *results) printTraffic(w io.Writer) {
	columns := []workload{roundTrips, stream, datagrams, crowdTrips, connections}
	printHeader(w, "path", "TCP round trips", "TCP stream", "UDP round trips", "round trips over 400 flows",
		"new connections")
	for _, s := range []subject{
		bareHosts, proxiedHosts, podwayLocal, podwayDirect, podwayService, podwayTunnel,
		ownProxyLocal, ownProxyDirect, ownProxyService, ownProxyTunnel, podwayCrypt,
		slowLocal, slowDirect, slowService, slowTunnel, ptpLocal, ptpDirect, overlayLocal, overlayAcross,
		overlayService,
	} {
		if !r.includesRow(s, columns) {
			continue
		}
		row := []string{string(s)}
		if s == bareHosts {
			row[0] += ", per CPU-second"
		} else if strings.HasPrefix(row[0], "Podway") {
			row[0] = "**" + row[0] + "**"
		}
		for _, column := range columns {
			cell := r.table(column.of(0)).share(s) + " / " + r.table(column.of(1)).share(s)
			if s == bareHosts {
				cell += " " + strings.TrimSuffix(strings.Fields(column.unit)[0], "s")
			}
			row = append(row, cell)
		}
		printRow(w, row...)
	}
}

func (r *results) includesRow(s subject, columns []workload) bool {
	for _, column := range columns {
		for family := range families {
			if r.table(column.of(family)).samples[s] != nil {
				return true
			}
		}
	}
	return false
}

// share is a subject's share of the bare hosts' speed, or that speed itself.
func (t *table) share(s subject) string {
	ratio, measured := t.ratio(s, bareHosts)
	switch {
	case !measured:
		return "-"
	case s == bareHosts:
		return fmt.Sprintf("%.0f", t.median(s))
	default:
		return fmt.Sprintf("%.2f", ratio)
	}
}

func (r *results) printPods(w io.Writer) {
	printHeader(w, "median, ms", "`podway`", "`ptp`", "`bridge`")
	for _, line := range []struct {
		title   string
		measure measure
		crowded bool
	}{
		{"ADD", alone.add, false},
		{"ADD, CPU time", alone.addCPU, false},
		{"ADD on an empty node, measured beside the next row", inCrowd.add, false},
		{"ADD, beside 250 pods", inCrowd.add, true},
		{"ADD until the first IPv4 packet is answered", firstPacket4, false},
		{"dual-stack ADD until the first IPv6 packet is answered", firstPacket6, false},
		{addBurst.name, addBurst, false},
		{"DEL", alone.del, false},
		{"DEL, beside 250 pods", inCrowd.del, true},
		{delBurst.name, delBurst, false},
	} {
		t, row := r.table(line.measure), []string{line.title}
		for _, s := range []subject{podwayPlugin, ptpPlugin, bridgePlugin} {
			if line.crowded {
				s = s.crowded()
			}
			row = append(row, t.milliseconds(s))
		}
		if len(t.subjects) > 0 {
			printRow(w, row...)
		}
	}
}

func (t *table) milliseconds(s subject) string {
	switch {
	case t.samples[s] == nil:
		return "-"
	case t.median(s) >= 100:
		return fmt.Sprintf("%.0f", t.median(s))
	default:
		return fmt.Sprintf("%.1f", t.median(s))
	}
}
