//go:build linux

package history

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/report/status"
)

// The parts of the size limit.
const (
	// There are recentFiles files of at most 1/recentShare each. That gives a log shipper time to read them.
	recentFiles = 4
	recentShare = 32
	// A summary takes no more sums once it has 1/summaryShare.
	summaryShare = 16
)

// reserve is the room that the history leaves on its disk for pods' leases, unless the disk is tiny.
const reserve = 16 << 20

// Writer adds flows to a history, and keeps it under its limit. It is for one goroutine.
type Writer struct {
	dir, node string
	limit     int64

	// unwritten has what Add has taken since the last Flush, and lost what could not be written.
	unwritten sums
	lost      status.Counts
	// current is the newest recent file. It is nil until it has been created.
	current *os.File
	number  uint64
	size    int64
	// others is the size of all other files.
	others int64
}

// NewWriter goes on with the history in a folder, and notes the time in which nothing was recorded.
// It writes nothing yet. limit is in bytes.
func NewWriter(dir, node string, limit int64) (*Writer, error) {
	files, _, err := list(dir)
	if err != nil {
		return nil, err
	}
	w := &Writer{dir: dir, node: node, limit: limit, unwritten: sums{}, number: 1}
	for _, f := range files {
		if err := checkVersion(f.path(dir)); err != nil {
			return nil, err
		}
	}
	if len(files) > 0 {
		last := files[len(files)-1]
		w.number = last.last + 1 // the last line of the old file may be cut off
		w.Add(status.Flow{
			Counts:   status.Counts{First: last.modified, Time: time.Now()},
			Identity: status.Identity{Node: node, NotCounted: "podwayd was not recording"},
		})
	}
	return w, nil
}

func checkVersion(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	start := make([]byte, 64)
	size, _ := io.ReadFull(f, start) // a short or damaged file has no newer version
	if _, _, err := parseLine(start[:size]); errors.Is(err, ErrNewer) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Add takes a flow for the next Flush.
func (w *Writer) Add(flow status.Flow) {
	id := encodeIdentity(flow.Identity)
	if sum := w.unwritten[id]; sum != nil {
		sum.Add(flow.Counts)
	} else {
		w.unwritten[id] = new(flow.Counts)
	}
}

// Unwritten is the number of lines that Flush would write.
func (w *Writer) Unwritten() int { return len(w.unwritten) }

// Size is that of all files.
func (w *Writer) Size() int64 { return w.others + w.size }

// Flush writes what was added. What it cannot write is lost, and a later line says how much that was.
func (w *Writer) Flush() error {
	batch := w.unwritten
	w.unwritten = sums{}
	if !w.lost.Time.IsZero() {
		note := status.Identity{Node: w.node, NotCounted: "the history could not be written, as when the disk is full"}
		batch[encodeIdentity(note)], w.lost = new(w.lost), status.Counts{}
	}
	var lines []byte
	var inLines status.Counts
	var err error
	write := func() {
		if err == nil {
			err = w.append(lines)
		}
		if err != nil {
			w.lost.Add(inLines)
		}
		lines, inLines = lines[:0], status.Counts{}
	}
	for id, counts := range batch {
		lines = appendLine(lines, *counts, id)
		inLines.Add(*counts)
		if int64(len(lines)) >= min(w.limit/recentShare/4, 256<<10) {
			write()
		}
	}
	write()
	if err != nil {
		return fmt.Errorf("writing the history of flows: %w", err)
	}
	return nil
}

func (w *Writer) append(lines []byte) error {
	if w.current != nil && (w.size+int64(len(lines)) > w.limit/recentShare || w.isDeleted()) {
		w.Close()
	}
	if w.current == nil {
		if err := w.startFile(); err != nil {
			return err
		}
	}
	if err := w.leaveRoom(int64(len(lines))); err != nil {
		return err
	}
	if len(lines) == 0 { // the file's time tells the next daemon how long this one was recording
		return os.Chtimes(w.current.Name(), time.Time{}, time.Now())
	}
	if _, err := w.current.Write(lines); err != nil {
		return errors.Join(err, w.current.Truncate(w.size))
	}
	w.size += int64(len(lines))
	return nil
}

func (w *Writer) isDeleted() bool {
	var info unix.Stat_t
	return unix.Fstat(int(w.current.Fd()), &info) == nil && info.Nlink == 0
}

// startFile creates the next recent file, and makes room for it.
func (w *Writer) startFile() error {
	if err := os.MkdirAll(w.dir, 0o700); err != nil {
		return err
	}
	next, err := os.OpenFile(file{first: w.number}.path(w.dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	w.current, w.size = next, 0
	w.number++
	return w.tidy()
}

// leaveRoom deletes the oldest files until the disk has its reserve after a write.
func (w *Writer) leaveRoom(size int64) error {
	for {
		var disk unix.Statfs_t
		if err := unix.Statfs(w.dir, &disk); err != nil {
			return err
		}
		block := uint64(disk.Bsize)
		free, total := int64(disk.Bfree*block), int64(disk.Blocks*block)
		if total == 0 || free-size >= min(reserve, total/8) {
			return nil
		}
		files, _, err := list(w.dir)
		if err != nil {
			return err
		}
		if len(files) < 2 {
			return fmt.Errorf("the disk of %s is nearly full, and what is left is kept for pods", filepath.Dir(w.dir))
		}
		if err := os.Remove(files[0].path(w.dir)); err != nil {
			return err
		}
		w.others -= files[0].size
	}
}

// Close ends the current file. Flush would begin another.
func (w *Writer) Close() {
	if w.current != nil {
		_ = w.current.Close()
		w.current = nil
	}
}
