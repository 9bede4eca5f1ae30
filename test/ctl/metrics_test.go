package ctl

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func get(t *testing.T, from *lab.Host, url string) (int, string) {
	t.Helper()
	response, err := from.HTTP().Get(url)
	lab.Must(t, "scraping", err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	lab.Must(t, "scraping", err)
	return response.StatusCode, string(body)
}

// scrape returns the values by series, as in `podway_peers{path="direct"}`.
func scrape(t *testing.T, n *lab.Node) map[string]float64 {
	t.Helper()
	_, page := get(t, n.Host, lab.HealthURL+"/metrics")
	values := map[string]float64{}
	for line := range strings.Lines(page) {
		if space := strings.LastIndexByte(line, ' '); line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			lab.Must(t, "reading "+line, err)
			values[line[:space]] = value
		}
	}
	return values
}

// awaitMetrics waits until each series has at least a value; or exactly 0.
func awaitMetrics(t *testing.T, n *lab.Node, least map[string]float64) (values map[string]float64) {
	t.Helper()
	lab.Eventually(t, "the metrics follow", func() error {
		values = scrape(t, n)
		for series, want := range least {
			if got, ok := values[series]; !ok || got < want || want == 0 && got != 0 {
				return fmt.Errorf("%s is %v (present: %t), want %v", series, got, ok, want)
			}
		}
		return nil
	})
	return values
}

func TestMetricsFollowTheNodeAndDoNotGrow(t *testing.T) {
	t.Parallel()
	c := fileCluster(t, lab.DualStack)
	n := c.Nodes[0]
	c.StartDaemon(n, "--metrics-address", "[192.168.1.11]:9763") // as the chart writes it
	c.StartDaemon(c.Nodes[1])
	n.WaitReady()
	small := awaitMetrics(t, n, map[string]float64{
		"podway_ready": 1, "go_goroutines": 1, `podway_peers{path="direct"}`: 1, `podway_peers{path="vxlan"}`: 1,
		`podway_peers{path="none"}`: 0, `podway_syncs_total{result="ok"}`: 1,
		`podway_syncs_total{result="error"}`: 0, `podway_addresses{family="ipv4",state="free"}`: 253,
		`podway_problems{kind="PodRangeRefused"}`: 0,
	})
	if status, page := get(t, c.Router, "http://192.168.1.11:9763/metrics"); status != http.StatusOK ||
		!strings.Contains(page, "podway_ready 1") {
		t.Errorf("--metrics-address answers %d: %s", status, page)
	}
	if status, _ := get(t, c.Router, "http://192.168.1.11:9763/readyz"); status != http.StatusNotFound {
		t.Errorf("--metrics-address serves more than metrics: /readyz gives %d", status)
	}

	file := read(t, c.File)
	for i := 1; i <= 200; i++ {
		file += fmt.Sprintf("---\n{kind: Node, metadata: {name: far%d}, spec: {podCIDRs: [10.245.%[1]d.0/24]}, "+
			"status: {addresses: [{type: InternalIP, address: 198.51.100.%[1]d}]}}\n", i)
	}
	_, err := atomicfile.Write(c.File, []byte(file), 0o644)
	lab.Must(t, "growing the cluster", err)
	pod := n.AddPod("a")
	n.AddPod("b")
	if pod.Add() == nil {
		t.Fatal("a second ADD passed")
	}
	awaitMetrics(t, n, map[string]float64{`podway_peers{path="vxlan"}`: 201})
	n.Run("ip", "route", "delete", "10.244.3.0/24")
	large := awaitMetrics(t, n, map[string]float64{"podway_repairs_total": small["podway_repairs_total"] + 1})
	for series, want := range map[string]float64{
		`podway_addresses{family="ipv6",state="used"}`: 2, `podway_addresses{family="ipv4",state="free"}`: 251,
		`podway_plugin_call_duration_seconds_count{verb="ADD"}`: 3, `podway_plugin_call_failures_total{verb="ADD"}`: 1,
	} {
		if large[series] != want {
			t.Errorf("%s is %v, want %v", series, large[series], want)
		}
	}
	if len(large) != len(small) {
		t.Errorf("3 nodes have %d series, and 203 nodes with pods have %d", len(small), len(large))
	}

	lab.WriteClusterFile(t, c.File, c.Nodes, lab.Prefixes("10.244.1.0/25"))
	awaitMetrics(t, n, map[string]float64{`podway_problems{kind="PodRangeRefused"}`: 1})
	_, page := get(t, n.Host, lab.HealthURL+"/metrics")
	for _, name := range regexp.MustCompile(`podway_\w+`).
		FindAllString(read(t, filepath.Join(testkit.Root(), "conf/chart/alerts.yaml")), -1) {
		if !strings.Contains(page, "# TYPE "+name+" ") {
			t.Errorf("an alert rule uses %s, which the daemon does not have", name)
		}
	}
}

func TestEveryProblemKindIsDocumented(t *testing.T) {
	t.Parallel()
	manual, found := read(t, filepath.Join(testkit.Root(), "docs/troubleshooting.md")), 0
	declaration := regexp.MustCompile(`(?:problem\.Kind|Cause) += "(\w+)"`)
	lab.Must(t, "reading the source",
		filepath.WalkDir(filepath.Join(testkit.Root(), "daemon"), func(path string, _ os.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			for _, match := range declaration.FindAllStringSubmatch(read(t, path), -1) {
				if found++; !strings.Contains(manual, "`"+match[1]+"`") {
					t.Errorf("docs/troubleshooting.md does not explain %s", match[1])
				}
			}
			return nil
		}))
	if found == 0 {
		t.Error("the source declares no problem kind")
	}
}
