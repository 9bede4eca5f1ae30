package flowmap

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

// Source delivers the flows after a time. With follow it goes on to deliver new ones, until ctx ends.
// It may be called for several spans at once.
type Source func(ctx context.Context, since time.Time, follow bool, deliver func(status.FlowAnswer)) error

// Map is the map of one source's flows.
type Map struct {
	Source Source
	// Since, if set, is the start of the longest span.
	Since time.Time
	// NodeAddresses go into the policies that admit a node.
	NodeAddresses []netip.Addr
}

// Span is a stretch of time that ends now. One with no Length starts at the map's Since.
type Span struct {
	Name   string
	Length time.Duration
}

var (
	lastHour    = Span{"Last hour", time.Hour}
	recentSpans = []Span{
		{"Last 5 minutes", 5 * time.Minute}, {"Last 15 minutes", 15 * time.Minute}, lastHour,
		{"Last 6 hours", 6 * time.Hour}, {"Last 24 hours", 24 * time.Hour},
	}
)

// spans returns those that the reader can choose, the shortest first, and the one that the page starts with.
func (m Map) spans() (all []Span, first Span) {
	if m.Since.IsZero() {
		return append(slices.Clone(recentSpans), Span{Name: "All history"}), lastHour
	}
	first = Span{Name: "Since " + m.Since.Local().Format(time.DateTime)}
	tooLong := func(span Span) bool { return span.Length > time.Since(m.Since) }
	return append(slices.DeleteFunc(slices.Clone(recentSpans), tooLong), first), first
}

func (m Map) start(span Span) time.Time {
	if span.Length == 0 {
		return m.Since
	}
	return time.Now().Add(-span.Length)
}

// Save writes a page that holds all spans. If flows are missing, it still writes the page, and returns why as missing.
func (m Map) Save(ctx context.Context, out io.Writer) (missing, err error) {
	spans, first := m.spans()
	snapshot, texts := newSnapshot(spans, first), writtenTexts{}
	for _, span := range spans {
		sum := newSummary(m.NodeAddresses)
		sum.texts = texts
		if err := m.Source(ctx, m.start(span), false, sum.add); err != nil {
			sum.fail(err)
			missing = err
		}
		if ctx.Err() != nil {
			return nil, errors.New("interrupted")
		}
		snapshot.Views[span.Name] = sum.view(snapshot)
	}
	if len(snapshot.Views[first.Name].Links) == 0 {
		snapshot.FirstSpan = spans[len(spans)-1].Name
	}
	return missing, writePage(out, snapshot)
}
