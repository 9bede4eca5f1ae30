//go:build bench

package bench

import (
	"fmt"
	"io"
	"math"
	"text/tabwriter"
)

// target is the speed that a subject must reach against the fastest of some others.
type target struct {
	measure measure
	subject subject
	against []subject
	ratio   float64
}

func targets() []target {
	references := []subject{ptpPlugin, bridgePlugin}
	all := []target{
		{alone.add, podwayPlugin, references, 1.8},
		{inCrowd.add, podwayPlugin.crowded(), []subject{podwayPlugin}, 0.85}, // flat
		{firstPacket6, podwayPlugin, []subject{ptpPlugin}, 100},
		{alone.del, podwayPlugin, references, 1},
		{delBurst, podwayPlugin, []subject{ptpPlugin}, 1},
	}
	bare := []subject{bareHosts}
	for family := range families {
		for _, f := range []target{
			{subject: podwayLocal, against: []subject{bareHosts}, ratio: 1},
			{subject: podwayDirect, against: []subject{bareHosts}, ratio: 0.80},
			{subject: podwayService, against: []subject{bareHosts}, ratio: 0.68},
			{subject: podwayTunnel, against: []subject{overlayAcross}, ratio: 1.3},
		} {
			all = append(all,
				target{roundTrips.of(family), f.subject, f.against, f.ratio},
				target{stream.of(family), f.subject, f.against, f.ratio * 0.9})
		}
		all = append(all,
			target{roundTrips.of(family), podwayTunnel, bare, 0.72},
			target{stream.of(family), podwayTunnel, bare, 0.65},
			target{crowdTrips.of(family), podwayDirect, bare, 0.74},
			target{roundTrips.of(family), slowDirect, []subject{ptpDirect}, 0.92},
			target{connections.of(family), ownProxyLocal, bare, 0.95},
			target{connections.of(family), ownProxyDirect, bare, 0.68},
			target{connections.of(family), ownProxyTunnel, bare, 0.56},
			target{connections.of(family), ownProxyService, bare, 0.66})
	}
	return all
}

// checkTargets prints the targets that this run can judge.
func (r *results) checkTargets(w io.Writer) (missed int) {
	out := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	defer out.Flush()
	fmt.Fprintln(out, "\nmeasure\tsubject\tagainst\ttarget\treached")
	unjudged := 0
	for _, f := range targets() {
		reached, fastest, judged := math.Inf(1), subject(""), true
		for _, other := range f.against {
			ratio, ok := r.table(f.measure).ratio(f.subject, other)
			judged = judged && ok
			if ratio < reached {
				reached, fastest = ratio, other
			}
		}
		if !judged {
			unjudged++
			continue
		}
		verdict := ""
		if reached < f.ratio {
			verdict = "  MISSED"
			missed++
		}
		fmt.Fprintf(out, "%s\t%s\t%s\t%.2f\t%.2f%s\n", f.measure.name, f.subject, fastest, f.ratio, reached, verdict)
	}
	if unjudged > 0 {
		fmt.Fprintf(out, "\n%d targets were not measured.\n", unjudged)
	}
	return missed
}
