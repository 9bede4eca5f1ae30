//go:build bench

package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const mebibyte = 1 << 20

// writeFile holds little in memory, since a child's peak starts at that of this process.
func writeFile(t *testing.T, fill func(*bufio.Writer)) (path string, mebibytes float64) {
	f, err := os.Create(filepath.Join(t.TempDir(), "cluster.yaml"))
	lab.Must(t, "creating the file", err)
	defer f.Close()
	w := bufio.NewWriter(f)
	fill(w)
	lab.Must(t, "writing the file", w.Flush())
	info, err := f.Stat()
	lab.Must(t, "measuring the file", err)
	return f.Name(), float64(info.Size()) / mebibyte
}

func TestClusterFileOf5000NodesTakesFiveTimesItsSize(t *testing.T) {
	entry, err := os.ReadFile("testdata/node.yaml")
	lab.Must(t, "reading the sample", err)
	t.Run("YAML", func(t *testing.T) {
		measureList(t, "apiVersion: v1\nitems:\n", string(entry), "", "kind: List\n")
	})
	t.Run("JSON", func(t *testing.T) {
		var list []json.RawMessage
		lab.Must(t, "decoding the sample", yaml.Unmarshal(entry, &list))
		indented, err := json.MarshalIndent(list[0], "        ", "    ")
		lab.Must(t, "encoding the sample", err)
		measureList(t, `{"apiVersion": "v1", "items": [`, string(indented), ",\n", `], "kind": "List"}`)
	})
}

// measureList gives the daemon a list of 5,000 Nodes that are like the entry.
func measureList(t *testing.T, head, entry, separator, tail string) {
	path, size := writeFile(t, func(w *bufio.Writer) {
		before := head
		for i := 1; i <= 5000; i++ {
			fmt.Fprint(w, before, strings.NewReplacer("node1", fmt.Sprint("node", i),
				"10.128.1.0", fmt.Sprintf("10.%d.%d.0", 128+i/256, i%256),
				"192.168.1.11", fmt.Sprintf("192.168.%d.%d", 1+i/200, 10+i%200)).Replace(entry))
			before = separator
		}
		fmt.Fprint(w, tail)
	})
	site := lab.NewSite(t, lab.IPv4)
	n := site.AddNode(site.Near)
	start := time.Now()
	n.StartDaemon(testkit.Bin("podwayd"), "--cluster-file", path)
	testkit.WaitStatus(t, n, "knows its peers", func(s testkit.DaemonStatus) bool {
		peers := 0
		for _, count := range s.Peers {
			peers += count
		}
		return peers == 4999
	})
	peak := testkit.UsageOf(t, n.Daemon).Peak
	t.Logf("%.0f MiB are in force after %.1f s, with a peak of %.0f MiB: %.1f times the file",
		size, time.Since(start).Seconds(), peak, peak/size)
	if peak > 5*size {
		t.Error("that is more than 5 times")
	}
}

func TestClusterFileThatIsWrongIsRefusedCheaply(t *testing.T) {
	log := func(line string) func(*bufio.Writer) {
		return func(w *bufio.Writer) {
			for range 62_000_000 / len(line) {
				fmt.Fprint(w, line)
			}
		}
	}
	brackets := func(entry string) func(*bufio.Writer) {
		return func(w *bufio.Writer) {
			fmt.Fprint(w, strings.Repeat("[", 1000), strings.Repeat(entry+",", 1_000_000/(len(entry)+1)), entry,
				strings.Repeat("]", 1000))
		}
	}
	for name, fill := range map[string]func(*bufio.Writer){
		"JSON in brackets": brackets(`"a"`),
		"YAML in brackets": brackets("a"),
		"a log of words":   log("2024-05-01 10:00:00 INFO request served in 12 ms\n"),
		"a log of keys":    log("May  1 10:00:00 node1 kubelet[812]: pod is ready\n"),
		"a log in JSON":    log(`{"level":"info","msg":"request served"}` + "\n"),
		"a log of entries": log("- request served in 12 ms\n"),
	} {
		t.Run(name, func(t *testing.T) {
			path, _ := writeFile(t, fill)
			dir := t.TempDir()
			cmd := exec.Command(testkit.Bin("podwayd"), "--cluster-file", path, "--node-name", "node1",
				"--data-dir", dir, "--cni-conf-dir", dir, "--cni-bin-dir", dir)
			var out strings.Builder
			cmd.Stderr = &out
			err := lab.NewHost(t, "node1").Do(cmd.Run)
			if err == nil || !strings.Contains(out.String(), path+": line 1") {
				t.Fatalf("podwayd ended with %v: %s", err, &out)
			}
			cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss / 1024
			t.Logf("refused in %.2f CPU-seconds, with a peak of %d MiB", cpu.Seconds(), peak)
			if cpu > time.Second || peak >= 200 {
				t.Error("that is more than 1 s or 200 MiB")
			}
		})
	}
}
