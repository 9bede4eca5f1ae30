package calllog

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/test/testkit"
)

// The log lies under /run, of which the lab has its own.
func TestMain(m *testing.M) { testkit.Main(m) }

func TestLogStaysSmallAndATailSeesEachCallOnce(t *testing.T) {
	dir := t.TempDir()
	tail := NewTail(dir)
	const total = 1500
	seen := 0
	for i := range total {
		call := Call{
			Time: time.Unix(int64(i), 0), Verb: "ADD", Duration: time.Duration(i),
			Error: strings.Repeat("line\n", 1000),
		}
		if err := Append(dir, call); err != nil {
			t.Fatal(err)
		}
		if i%30 != 29 {
			continue
		}
		calls, err := tail.Next()
		if err != nil {
			t.Fatal(err)
		}
		for _, call := range calls {
			if call.Duration != time.Duration(seen) {
				t.Fatalf("got call %d, want %d", call.Duration, seen)
			}
			seen++
		}
	}
	calls, err := Read(dir)
	if seen != total || err != nil || len(calls) < 100 || calls[len(calls)-1].Duration != total-1 {
		t.Fatalf("the tail saw %d calls, and the log has %d: %v", seen, len(calls), err)
	}
	_, newer := paths(dir)
	files, _ := os.ReadDir(filepath.Dir(newer))
	var size int64
	for _, file := range files {
		info, _ := file.Info()
		size += info.Size()
	}
	if size > 2*maxFile+4*maxText {
		t.Errorf("the log takes %d bytes", size)
	}
}
