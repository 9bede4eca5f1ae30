package history

import (
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

// ErrNone is the cause when a node has no history.
var ErrNone = errors.New("there is no history of flows")

// Excerpt is a node's answer to a query, as it travels to podwayctl.
type Excerpt struct {
	// Lines has one line for each identity, compressed with DEFLATE.
	Lines []byte            `json:"lines"`
	Notes []string          `json:"notes,omitempty"`
	Next  status.FlowCursor `json:"next"`
}

// Flows decodes the lines, including those that say what was not counted.
func (e Excerpt) Flows() (flows []status.Flow, err error) {
	lines, err := io.ReadAll(flate.NewReader(bytes.NewReader(e.Lines)))
	if err != nil && len(e.Lines) > 0 {
		return nil, fmt.Errorf("unpacking the flows: %w", err)
	}
	flows = make([]status.Flow, 0, bytes.Count(lines, []byte("\n")))
	decoder, damaged := newDecoder(), 0
	_, err = scan(bytes.NewReader(lines), func(c status.Counts, id []byte) {
		if decoded, err := decoder.decode(id); err == nil {
			flows = append(flows, status.Flow{Counts: c, Identity: decoded})
		} else {
			damaged++
		}
	})
	if damaged > 0 {
		now := status.Counts{First: time.Now(), Time: time.Now()}
		flows = append(flows, status.Flow{Counts: now, Identity: status.Identity{NotCounted: damagedLines}})
	}
	return flows, err
}

const damagedLines = "some lines of the history are damaged"

type openFile struct {
	file
	*os.File
}

// openAll opens the files of one moment, although the writer replaces some meanwhile.
func openAll(dir string) (opened []openFile, err error) {
	const attempts = 10
	for range attempts {
		opened, err = tryOpenAll(dir)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return opened, err
}

func tryOpenAll(dir string) (opened []openFile, err error) {
	files, _, err := list(dir)
	for _, f := range files {
		handle, err := os.Open(f.path(dir))
		if err != nil {
			closeAll(opened)
			return nil, err
		}
		opened = append(opened, openFile{f, handle})
	}
	return opened, err
}

func closeAll(files []openFile) {
	for _, f := range files {
		_ = f.Close()
	}
}

// Read sums the lines that a query selects. It may run beside the writer, in any process.
func Read(dir string, query status.FlowQuery) (Excerpt, error) {
	files, err := openAll(dir)
	if err != nil {
		return Excerpt{}, fmt.Errorf("reading the history of flows: %w", err)
	}
	defer closeAll(files)
	if len(files) == 0 {
		return Excerpt{}, ErrNone
	}
	r := reading{query: query, sums: sums{}, excerpt: Excerpt{Next: query.After}}
	if query.After.File > files[len(files)-1].last { // the folder was emptied, and the numbers began again
		r.query.After = status.FlowCursor{}
	}
	for _, f := range files {
		if err := r.read(f); err != nil {
			return Excerpt{}, fmt.Errorf("reading %s: %w", f.Name(), err)
		}
	}
	if query.After == (status.FlowCursor{}) {
		r.noteSpan(files[0])
	}
	r.pack()
	return r.excerpt, nil
}

type reading struct {
	query   status.FlowQuery
	sums    sums
	excerpt Excerpt
}

func (r *reading) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.excerpt.Notes, note) {
		r.excerpt.Notes = append(r.excerpt.Notes, note)
	}
}

func (r *reading) read(f openFile) error {
	after, start := r.query.After, int64(0)
	switch {
	case f.last < after.File:
		return nil
	case f.isSummary && f.first <= after.File:
		r.note("some flows are left out, since they were recorded faster than they were followed")
		return nil
	case f.first == after.File:
		start = after.Offset
	}
	if f.isSummary && f.modified.Before(r.query.Since) {
		return nil
	}
	result, err := scan(io.NewSectionReader(f, start, f.size-start), func(c status.Counts, id []byte) {
		if !c.Time.Before(r.query.Since) {
			r.sums.add(c, id)
		}
	})
	if result.damaged > 0 {
		r.note(damagedLines)
	}
	r.excerpt.Next = status.FlowCursor{File: f.last, Offset: start + result.size}
	return err
}

// noteSpan says so if the query reaches back further than the history.
func (r *reading) noteSpan(oldest openFile) {
	if oldest.first == 1 {
		return
	}
	begins := oldest.modified
	_, _ = scan(io.NewSectionReader(oldest, 0, oldest.size), func(c status.Counts, _ []byte) {
		if c.Time.Before(begins) {
			begins = c.Time
		}
	})
	if r.query.Since.Before(begins) {
		r.note("flows before %s have been deleted to make room", begins.UTC().Format(time.RFC3339))
	}
}

func (r *reading) pack() {
	var packed bytes.Buffer
	compressor, _ := flate.NewWriter(&packed, flate.BestSpeed) // the level is valid, and a buffer takes all
	selects := r.selector()
	var line []byte
	var earliest time.Time
	for id, counts := range r.sums {
		if !selects([]byte(id)) {
			continue
		}
		line = appendLine(line[:0], *counts, id)
		_, _ = compressor.Write(line)
		if !isNote([]byte(id)) && (earliest.IsZero() || counts.First.Before(earliest)) {
			earliest = counts.First
		}
	}
	_ = compressor.Close()
	r.excerpt.Lines = packed.Bytes()
	if !earliest.IsZero() && earliest.Add(time.Minute).Before(r.query.Since) {
		r.note("some counts reach back to %s, since older flows are kept as sums by the hour",
			earliest.UTC().Format(time.RFC3339))
	}
}

// isNote reports whether a line says what was not counted. That key follows the node's name, unlike a label.
func isNote(id []byte) bool {
	return bytes.Contains(id[max(bytes.LastIndex(id, []byte(`"node":`)), 0):], []byte(`"notCounted":`))
}

// noteIsolated explains a verdict that the client's node gets wrong, since only a pod's own node knows of an isolation.
func (r *reading) noteIsolated(flow status.Identity) {
	unanswered := flow
	unanswered.Verdict = status.Unanswered
	if r.query.Selects(&flow) || r.query.Selects(&unanswered) {
		r.note("podwayctl isolate has denied connections to %s, and those from other nodes show as unanswered",
			flow.To.Pod)
	}
}

// selector decodes only as much as the query needs.
func (r *reading) selector() func(id []byte) bool {
	q, decoder := r.query, newDecoder()
	asked := map[string]bool{}
	for _, node := range q.Asked {
		asked[node] = node != ""
	}
	return func(id []byte) bool {
		if !q.Filters() && (len(asked) < 2 || !bytes.Contains(id, []byte(`"alsoOn":`))) {
			return true
		}
		flow, err := decoder.decode(id)
		if err != nil {
			r.note(damagedLines)
			return false
		}
		if asked[flow.AlsoOn] && flow.Isolated {
			r.noteIsolated(flow)
		}
		return flow.NotCounted != "" || !asked[flow.AlsoOn] && q.Selects(&flow)
	}
}
