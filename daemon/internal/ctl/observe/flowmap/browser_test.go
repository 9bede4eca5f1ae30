//go:build bench

package flowmap

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/report/status"
)

func saved(t *testing.T, r *record) string {
	t.Helper()
	var page bytes.Buffer
	if _, err := (Map{Source: r.read}).Save(t.Context(), &page); err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "map.html")
	if err := os.WriteFile(file, page.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	return "file://" + file
}

// adder returns a URL that adds flows to a record.
func adder(t *testing.T, r *record, flows ...status.Flow) string {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { r.add(flows...) }))
	t.Cleanup(server.Close)
	return server.URL
}

// inOneNamespace is the company with all of its workloads in the namespace "default".
func inOneNamespace(name func(team, part string) string) []status.Flow {
	flows := company()
	for i := range flows {
		for _, e := range []*status.FlowEnd{&flows[i].From, &flows[i].To} {
			if e.Pod.Name != "" && e.Pod.Namespace != "kube-system" {
				e.Workload, e.Pod.Namespace = name(e.Pod.Namespace, e.Workload), "default"
			}
		}
	}
	return flows
}

// TestInChromium makes the pages that the tests in browser/ open. "make test-map" installs what those need.
func TestInChromium(t *testing.T) {
	growing, spreading := &record{flows: shop()}, &record{flows: shop()}
	byTeam := func(team, part string) string { return team + "-" + part }
	inOneWord := func(team, part string) string { return part + team }
	var tenfold []status.Flow
	for i := range 10 {
		numbered := func(team, part string) string { return strconv.Itoa(i) + byTeam(team, part) }
		tenfold = append(tenfold, inOneNamespace(numbered)...)
	}
	marked := failed(status.Denied, flow("shop/web", "x", 443, 100))
	marked.To.Name, marked.Service, marked.From.Labels["app"] = markup, markup, markup
	marked.IsolatedBy[0].Name, marked.From.Workload = markup, markup

	pages, err := json.Marshal(map[string]string{
		"shop": saved(t, &record{flows: shop()}), "company": saved(t, &record{flows: company()}),
		"oneNamespace": saved(t, &record{flows: inOneNamespace(byTeam)}), "tenfold": saved(t, &record{flows: tenfold}),
		"unrelatedNames": saved(t, &record{flows: inOneNamespace(inOneWord)}),
		"growing":        serve(t, growing), "grow": adder(t, growing, flow("shop/web", "shop/search", 9200, 1<<30),
			flow("shop/search", "ml/ranker", 8500, 1<<20), flow("shop/orders", "shop/db", 5432, 1<<30)),
		"spreading": serve(t, spreading), "spread": adder(t, spreading, flow("shop/db", "ml/ranker", 8500, 1<<20)),
		"empty":  serve(t, &record{}),
		"off":    serve(t, &record{err: errors.New("no flows are recorded: set the chart's flows.enabled")}),
		"markup": saved(t, &record{flows: []status.Flow{marked}, notes: []string{markup}}), "markupText": markup,
	})
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("node", "--test", "browser/map.test.js")
	cmd.Env = append(os.Environ(), "PODWAY_MAP_PAGES="+string(pages))
	out, err := cmd.CombinedOutput()
	t.Log(strings.TrimSpace(string(out)))
	if err != nil {
		t.Fatal(err)
	}
}
