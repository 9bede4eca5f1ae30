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

// TestInChromium makes the pages that the tests in browser/ open. "make test-map" installs what those need.
func TestInChromium(t *testing.T) {
	growing := &record{flows: shop()}
	grow := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		growing.add(flow("shop/web", "shop/search", 9200, 1<<30), flow("shop/search", "ml/ranker", 8500, 1<<20),
			flow("shop/orders", "shop/db", 5432, 1<<30))
	}))
	defer grow.Close()
	var crowded []status.Flow
	for _, f := range company()[:800] {
		for _, e := range []*status.FlowEnd{&f.From, &f.To} {
			e.Workload, e.Pod.Namespace = e.Pod.Namespace+"-"+e.Workload, "default"
		}
		crowded = append(crowded, f)
	}
	marked := failed(status.Denied, flow("shop/web", "x", 443, 100))
	marked.To.Name, marked.Service, marked.From.Labels["app"] = markup, markup, markup
	marked.IsolatedBy[0].Name, marked.From.Workload = markup, markup

	pages, err := json.Marshal(map[string]string{
		"shop": saved(t, &record{flows: shop()}), "company": saved(t, &record{flows: company()}),
		"oneNamespace": saved(t, &record{flows: crowded}), "growing": serve(t, growing), "grow": grow.URL,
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
