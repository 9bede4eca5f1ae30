//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"html"
	"os"
	"path/filepath"
	"strings"

	"github.com/podway/podway/test/testkit"
)

// draw writes a bar chart of the round trips and of ADD.
func (r *results) draw(path string) error {
	const width, labels, bars, row = 720, 230, 420, 22
	var body bytes.Buffer
	y := 8
	text := func(x int, attributes, content string) {
		fmt.Fprintf(&body, "<text x=\"%d\" y=\"%d\"%s>%s</text>\n", x, y+15, attributes, html.EscapeString(content))
	}
	panel := func(title, format string, subjects []subject, value func(subject) float64) {
		text(12, ` font-weight="bold"`, title)
		y += row + 4
		longest := 0.0
		for _, s := range subjects {
			longest = max(longest, value(s))
		}
		for _, s := range subjects {
			colour, length := "#a8b1bb", int(value(s)/longest*bars)
			if strings.HasPrefix(strings.ToLower(string(s)), "podway") {
				colour = "#0969da"
			}
			text(labels-8, ` text-anchor="end"`, string(s))
			fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"/>\n",
				labels, y+3, length, row-6, colour)
			text(labels+length+6, "", fmt.Sprintf(format, value(s)))
			y += row
		}
		y += row / 2
	}

	trips, add := r.table(roundTrips.of(0)), r.table(alone.add)
	if len(trips.subjects) == 0 || len(add.subjects) == 0 {
		return fmt.Errorf("%s or %s was not measured", trips.name, add.name)
	}
	panel("TCP round trips per CPU-second, as a share of two bare hosts' (more is better)", "%.2f", trips.subjects,
		func(s subject) float64 { ratio, _ := trips.ratio(s, bareHosts); return ratio })
	panel("ADD (less is better)", "%.1f ms", add.subjects, add.median)
	text(12, ` fill="#59636e"`, "IPv4, virtual links, "+hardware())

	if !filepath.IsAbs(path) {
		path = filepath.Join(testkit.Root(), path)
	}
	fmt.Println("\nThe chart is", path)
	return os.WriteFile(path, fmt.Appendf(nil,
		`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d"
			font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, y+row+8, &body), 0o644)
}
