//go:build linux

package history

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func flowOf(pod string, port int, at time.Time) status.Flow {
	f := status.Flow{
		Counts:   status.Counts{First: at, Time: at, Connections: 1, BytesSent: 10, BytesReceived: 20},
		Identity: status.Identity{Node: "a", Protocol: "TCP", Port: uint16(port), Verdict: status.Allowed},
	}
	f.From.Pod, f.From.Address = status.Ref{Namespace: "shop", Name: pod}, netip.MustParseAddr("10.0.0.1")
	f.To.Address = netip.MustParseAddr("192.0.2.1")
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, w *Writer, flows ...status.Flow) {
	t.Helper()
	for _, f := range flows {
		w.Add(f)
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
}

// connections counts those of the flows that a query selects, and those that were not counted.
func connections(excerpt Excerpt) (counted, uncounted uint64) {
	for _, f := range must(excerpt.Flows()) {
		if f.NotCounted == "" {
			counted += f.Connections
		} else {
			uncounted += f.Connections
		}
	}
	return counted, uncounted
}

func sizeOf(dir string) (size int64) {
	for _, entry := range must(os.ReadDir(dir)) {
		size += must(entry.Info()).Size()
	}
	return size
}

func TestTextFromUsersComesBackAsItWent(t *testing.T) {
	dir, f := t.TempDir(), flowOf(`a","to":{"pod":{`+"\n", 80, noon)
	f.From.Labels = map[string]string{"to": `},"protocol":`, "protocol": "x", "node": "y", "notCounted": "z"}
	f.To.Name, f.AllowedBy = `<b>,"notCounted":`, []string{"shop/db spec.ingress[0]"}
	write(t, must(NewWriter(dir, "a", 1<<20)), f)
	if got := must(must(Read(dir, status.FlowQuery{Port: 80})).Flows()); !reflect.DeepEqual(got, []status.Flow{f}) {
		t.Errorf("got %+v, want %+v", got, f)
	}
	if isNote([]byte(encodeIdentity(f.Identity))) {
		t.Error("a label has made the flow a note")
	}
}

func TestADayOfSteadyFlowsFitsAndAFollowerGetsEachOnce(t *testing.T) {
	const limit, flows, rounds = 1 << 20, 20, 24 * 20
	dir := t.TempDir()
	w := must(NewWriter(dir, "a", limit))
	var followed uint64
	var cursor status.FlowCursor
	for round := range rounds {
		for port := range flows {
			w.Add(flowOf("web", port+1, noon.Add(time.Duration(round)*3*time.Minute)))
		}
		write(t, w)
		if round%7 == 0 || round == rounds-1 {
			excerpt := must(Read(dir, status.FlowQuery{After: cursor}))
			counted, _ := connections(excerpt)
			followed, cursor = followed+counted, excerpt.Next
		}
	}
	all, _ := connections(must(Read(dir, status.FlowQuery{})))
	if all != flows*rounds || followed != all || sizeOf(dir) > limit/2 {
		t.Errorf("%d bytes hold %d connections, and %d were followed; want %d",
			sizeOf(dir), all, followed, flows*rounds)
	}
	later := status.FlowQuery{Since: noon.Add(time.Hour)}
	if got, _ := connections(must(Read(dir, later))); got != flows*(rounds-20) {
		t.Errorf("%d connections came after the first hour, want %d", got, flows*(rounds-20))
	}
	if late := must(Read(dir, status.FlowQuery{After: status.FlowCursor{File: 2}})); len(late.Notes) == 0 {
		t.Error("a follower that has fallen behind is not told")
	}
}

func TestAScanEvictsOnlyItself(t *testing.T) {
	const limit, scanned = 1 << 20, 15_000
	dir := t.TempDir()
	w := must(NewWriter(dir, "a", limit))
	write(t, w, flowOf("quiet", 80, noon))
	for port := range scanned {
		w.Add(flowOf("scanner", port+1, noon))
		if port%100 == 99 {
			write(t, w)
		}
		if port%100 == 99 && sizeOf(dir) > limit {
			t.Fatalf("the history has %d bytes", sizeOf(dir))
		}
	}
	if quiet, _ := connections(must(Read(dir, status.FlowQuery{Pod: status.Ref{Name: "quiet"}}))); quiet != 1 {
		t.Error("the quiet pod's flow is gone")
	}
	if counted, uncounted := connections(must(Read(dir, status.FlowQuery{}))); counted+uncounted != scanned+1 {
		t.Errorf("%d connections are counted and %d said to be missing, of %d", counted, uncounted, scanned+1)
	}
}

func TestTheAnswerSaysThatTheOldestFlowsHaveMadeRoom(t *testing.T) {
	dir := t.TempDir()
	w := must(NewWriter(dir, "a", 1<<20))
	for pod := range 6000 {
		w.Add(flowOf(fmt.Sprint("job-", pod), 80, noon))
	}
	write(t, w)
	if notes := must(Read(dir, status.FlowQuery{})).Notes; !strings.Contains(fmt.Sprint(notes), "to make room") {
		t.Errorf("the notes are %q", notes)
	}
}

func TestACrashDoublesNothingAndDamageIsSaid(t *testing.T) {
	dir := t.TempDir()
	write(t, must(NewWriter(dir, "a", 1<<20)), flowOf("web", 80, noon))
	line := must(os.ReadFile(file{first: 1}.path(dir)))
	damaged := append([]byte("\x00\x00\x00\n"), line...)
	// The summary was in place, and the file that it replaces not yet deleted.
	if err := os.WriteFile(file{first: 1, last: 1, isSummary: true}.path(dir), damaged, 0o600); err != nil {
		t.Fatal(err)
	}
	excerpt := must(Read(dir, status.FlowQuery{}))
	if got, _ := connections(excerpt); got != 1 || !reflect.DeepEqual(excerpt.Notes, []string{damagedLines}) {
		t.Errorf("got %d connections and the notes %q", got, excerpt.Notes)
	}
}

func TestANewerHistoryIsRefusedAndLeftUntouched(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "recent-0000000007.jsonl")
	if err := os.WriteFile(path, []byte(`{"version":2,"x":1}`+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, writeErr := NewWriter(dir, "a", 1<<20)
	_, readErr := Read(dir, status.FlowQuery{})
	if !errors.Is(writeErr, ErrNewer) || !errors.Is(readErr, ErrNewer) || sizeOf(dir) != 20 {
		t.Errorf("writing: %v; reading: %v; %d bytes are left", writeErr, readErr, sizeOf(dir))
	}
}
