package flows

import (
	"fmt"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

// describeGap puts a line that is no flow into a sentence.
func describeGap(gap status.Flow) string {
	what := "flows"
	if gap.Connections+gap.Bytes() > 0 {
		what = fmt.Sprintf("%d connections and %d bytes", gap.Connections, gap.Bytes())
	}
	if gap.From.Pod.Name != "" {
		what += " from " + gap.From.Pod.String()
	} else if gap.To.Pod.Name != "" {
		what += " to " + gap.To.Pod.String()
	}
	return fmt.Sprintf("Not counted on %s, at times between %s and %s: %s, since %s.", gap.Node,
		gap.First.Local().Format(time.DateTime), gap.Time.Local().Format(time.DateTime), what, gap.NotCounted)
}
