// Package calllog is the plugin's log: one line of JSON for each call, in two
// files of limited size in the run folder.
package calllog

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/podway/podway/internal/owned"
)

const (
	maxFile = 256 << 10
	maxText = 1024
)

// Call is one run of the plugin.
type Call struct {
	Time        time.Time     `json:"time"`
	Verb        string        `json:"verb"`
	Network     string        `json:"network"`
	ContainerID string        `json:"containerID,omitempty"`
	Pod         string        `json:"pod,omitempty"` // namespace/name
	Duration    time.Duration `json:"nanoseconds"`
	Code        uint          `json:"code,omitempty"` // the CNI error code
	Error       string        `json:"error,omitempty"`
}

func paths(dataDir string) (older, newer string) {
	newer = filepath.Join(owned.RunDir(dataDir), "calls.log")
	return newer + ".1", newer
}

// Append adds a call, and drops the older half of the log when it is full.
func Append(dataDir string, call Call) error {
	for _, text := range []*string{&call.ContainerID, &call.Pod, &call.Error} {
		if len(*text) > maxText {
			*text = strings.ToValidUTF8((*text)[:maxText], "") + "..."
		}
	}
	line, err := json.Marshal(call)
	if err != nil {
		return err
	}
	older, newer := paths(dataDir)
	if err := os.MkdirAll(filepath.Dir(newer), 0o755); err != nil {
		return err
	}
	f, err := os.OpenFile(newer, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.Write(append(line, '\n')); err != nil {
		return err
	}
	mine, err := f.Stat()
	if err != nil || mine.Size() < maxFile {
		return err
	}
	// Of several writers that see a full file, only the first may move it.
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	if current, err := os.Stat(newer); err == nil && os.SameFile(mine, current) {
		return os.Rename(newer, older)
	}
	return nil
}

// Read returns the whole log, oldest first.
func Read(dataDir string) ([]Call, error) { return NewTail(dataDir).Next() }

// Tail follows the log. It is not safe for concurrent use.
type Tail struct {
	dataDir string
	read    []position
}

// position is how far a file was read. Its first bytes name the file, since
// they hold a time and inode numbers are used again.
type position struct {
	head   [64]byte
	offset int64
}

// NewTail starts at the oldest call.
func NewTail(dataDir string) *Tail { return &Tail{dataDir: dataDir} }

// Next returns the calls that it has not returned before. It skips damaged lines.
func (t *Tail) Next() ([]Call, error) {
	var calls []Call
	var read []position
	older, newer := paths(t.dataDir)
	for _, path := range []string{older, newer} {
		data, pos, err := t.unread(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
			continue
		}
		if err != nil {
			return nil, err
		}
		read = append(read, pos)
		for line := range bytes.Lines(data) {
			var call Call
			if json.Unmarshal(line, &call) == nil {
				calls = append(calls, call)
			}
		}
	}
	// A file that was being moved just now is seen again by the next call.
	t.read = append(t.read, read...)
	if len(t.read) > 4 {
		t.read = t.read[len(t.read)-4:]
	}
	return calls, nil
}

// unread returns the file's whole lines past those already read.
func (t *Tail) unread(path string) ([]byte, position, error) {
	var pos position
	f, err := os.Open(path)
	if err != nil {
		return nil, pos, err
	}
	defer f.Close()
	if _, err := f.ReadAt(pos.head[:], 0); err != nil {
		return nil, pos, err
	}
	for _, known := range t.read {
		if known.head == pos.head {
			pos.offset = known.offset
		}
	}
	data, err := io.ReadAll(io.NewSectionReader(f, pos.offset, 4*maxFile))
	data = data[:bytes.LastIndexByte(data, '\n')+1]
	pos.offset += int64(len(data))
	return data, pos, err
}

// Files returns the paths of the log, which need not exist.
func Files(dataDir string) []string {
	older, newer := paths(dataDir)
	return []string{older, newer}
}
