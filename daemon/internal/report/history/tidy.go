//go:build linux

package history

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

// tidy sums up the older recent files, and then cuts the history down to leave room for the current
// file and for one summary that is being rewritten.
func (w *Writer) tidy() error {
	summingErr := w.summarise() // if the disk is too full for that, deleting is all the more needed
	room := w.limit - 2*w.limit/recentShare - w.limit/summaryShare
	files, err := w.measure()
	if err == nil && w.others > room {
		summingErr = errors.Join(summingErr, w.foldLargest(files))
		files, err = w.measure()
	}
	for ; err == nil && w.others > room && len(files) > 1; files = files[1:] {
		err = os.Remove(files[0].path(w.dir))
		w.others -= files[0].size
	}
	return errors.Join(err, summingErr)
}

// measure deletes the files that summaries have replaced, and returns the others.
func (w *Writer) measure() ([]file, error) {
	files, replaced, err := list(w.dir)
	for _, f := range replaced {
		err = errors.Join(err, os.Remove(f.path(w.dir)))
	}
	w.others = 0
	for _, f := range files {
		w.others += f.size
	}
	return files, err
}

func (w *Writer) summarise() error {
	for {
		files, err := w.measure()
		oldest := slices.IndexFunc(files, func(f file) bool { return !f.isSummary })
		if err != nil || oldest < 0 || len(files)-oldest <= recentFiles {
			return err
		}
		recent := files[oldest]
		var earlier *file
		if oldest > 0 && files[oldest-1].size < w.limit/summaryShare &&
			hourOf(files[oldest-1].modified) == hourOf(recent.modified) {
			earlier = &files[oldest-1]
		}
		if err := w.merge(earlier, recent); err != nil {
			return err
		}
	}
}

func hourOf(t time.Time) int64 { return t.Unix() / 3600 }

// hourly sums lines by the hour in which they end.
type hourly map[int64]sums

func (h hourly) add(c status.Counts, id []byte) {
	if h[hourOf(c.Time)] == nil {
		h[hourOf(c.Time)] = sums{}
	}
	h[hourOf(c.Time)].add(c, id)
}

func (h hourly) writeTo(write func(status.Counts, identity)) {
	for _, lines := range h {
		for id, counts := range lines {
			write(*counts, id)
		}
	}
}

// merge writes a summary of a recent file, and of the summary before it if that is given.
// It holds only the recent file in memory.
func (w *Writer) merge(earlier *file, recent file) error {
	added := hourly{}
	if err := w.scanFile(recent, added.add); err != nil {
		return err
	}
	summary := recent
	summary.isSummary = true
	if earlier != nil {
		summary.first = earlier.first
	}
	return w.writeSummary(summary, func(write func(status.Counts, identity)) (err error) {
		if earlier != nil {
			err = w.scanFile(*earlier, func(c status.Counts, id []byte) {
				hour := added[hourOf(c.Time)]
				if more := hour[string(id)]; more != nil {
					c.Add(*more)
					delete(hour, string(id))
				}
				write(c, string(id))
			})
		}
		added.writeTo(write)
		return err
	})
}

// scanFile passes on a file's lines, and one more if some were damaged.
func (w *Writer) scanFile(f file, each func(status.Counts, []byte)) error {
	handle, err := os.Open(f.path(w.dir))
	if err != nil {
		return err
	}
	defer handle.Close()
	result, err := scan(handle, each)
	if result.damaged > 0 {
		note := encodeIdentity(status.Identity{Node: w.node, NotCounted: damagedLines})
		each(status.Counts{First: f.modified, Time: f.modified}, []byte(note))
	}
	return err
}

// writeSummary puts a summary in place in one step. From then on, readers ignore the files that it replaces.
func (w *Writer) writeSummary(summary file, fill func(write func(status.Counts, identity)) error) error {
	path := filepath.Join(w.dir, scratchName)
	scratch, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(path)
	defer scratch.Close()
	out := bufio.NewWriterSize(scratch, 64<<10)
	err = fill(func(c status.Counts, id identity) {
		_, _ = out.Write(appendLine(out.AvailableBuffer(), c, id)) // Flush reports an error
	})
	err = errors.Join(err, out.Flush(), scratch.Sync(), os.Chtimes(path, time.Time{}, summary.modified))
	if err != nil {
		return err
	}
	return os.Rename(path, summary.path(w.dir))
}

// ownerOf returns the pod whose flows a line belongs to, as its client or else as its server.
// The result is the JSON of a status.Identity that has only that pod, or empty.
func ownerOf(id, room []byte) []byte {
	before, after, hasPod := bytes.Cut(id, []byte(`"pod":{`))
	if !hasPod || isNote(id) {
		return nil
	}
	end := `{"from":{"pod":{`
	if bytes.Contains(before, []byte(`"to":{`)) {
		end = `{"to":{"pod":{`
	}
	name, _, _ := bytes.Cut(after, []byte("}"))
	return append(append(append(room[:0], end...), name...), "}}}"...)
}

// foldLargest makes room at the cost of a pod that has far more than its share of the summaries, as one that
// scans does. Its oldest lines become one line an hour, which keeps the sums and drops the peers.
func (w *Writer) foldLargest(files []file) error {
	const largeShare = 8
	summaries := slices.DeleteFunc(slices.Clone(files), func(f file) bool { return !f.isSummary })
	sizes, room := map[string]*int64{}, make([]byte, 512)
	var largest string
	for _, f := range summaries {
		err := w.scanFile(f, func(_ status.Counts, id []byte) {
			owner := ownerOf(id, room)
			if len(owner) == 0 {
				return
			}
			if sizes[string(owner)] == nil {
				sizes[string(owner)] = new(int64)
			}
			size := sizes[string(owner)]
			*size += int64(len(id)) + countsSize
			if largest == "" || *size > *sizes[largest] {
				largest = string(owner)
			}
		})
		if err != nil {
			return err
		}
	}
	if largest == "" || *sizes[largest] < w.limit/largeShare {
		return nil
	}
	note := status.Identity{Node: w.node, NotCounted: "their peers were dropped from the history to make room"}
	if err := json.Unmarshal([]byte(largest), &note); err != nil {
		return err
	}
	folded := []byte(encodeIdentity(note))

	var freed int64
	for _, f := range summaries {
		if freed >= w.limit/largeShare {
			break
		}
		err := w.writeSummary(f, func(write func(status.Counts, identity)) error {
			notes := hourly{}
			defer notes.writeTo(write)
			return w.scanFile(f, func(c status.Counts, id []byte) {
				if string(ownerOf(id, room)) != largest {
					write(c, string(id))
					return
				}
				notes.add(c, folded)
				freed += int64(len(id)) + countsSize
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// countsSize is about that of a line before its identity.
const countsSize = 130
