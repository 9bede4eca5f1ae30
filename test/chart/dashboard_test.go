package chart

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

type query struct{ Expr, LegendFormat string }

// dashboardQueries returns those of the dashboard as the chart renders it.
func dashboardQueries(t *testing.T) (queries []query) {
	out, err := render("--set=metrics.dashboard.enabled=true", "--show-only=templates/monitoring.yaml")
	lab.Must(t, "rendering: "+out, err)
	var configMap corev1.ConfigMap
	_, document, _ := strings.Cut(out, "---\n")
	lab.Must(t, "decoding the ConfigMap", yaml.UnmarshalStrict([]byte(document), &configMap))
	var dashboard struct{ Panels []struct{ Targets []query } }
	lab.Must(t, "decoding the dashboard", json.Unmarshal([]byte(configMap.Data["podway.json"]), &dashboard))
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	if len(queries) == 0 || configMap.Labels["grafana_dashboard"] != "1" {
		t.Fatalf("the chart renders:\n%.1000s", out)
	}
	return queries
}

// busyMetrics returns the metrics of a daemon that has every feature on, a peer, a policy and a refused connection.
func busyMetrics(t *testing.T) (page string) {
	site := lab.NewSite(t, lab.IPv4)
	node := site.AddNode(site.Near)
	site.AddNode(site.Near)
	c := testkit.NewCluster(t, site)
	for _, n := range site.Nodes {
		n.StartDaemon(testkit.Bin("podwayd"), "--kubeconfig", c.API.Kubeconfig(testkit.AdminToken), "--flows",
			"--service-proxy", "--encryption=wireguard", "--load-balancer-cidr=192.168.1.200-210",
			"--bgp-asn=64512", "--bgp-peer=192.168.1.1=65000")
	}
	c.API.Create("/apis/networking.k8s.io/v1/namespaces/default/networkpolicies",
		"{metadata: {name: closed}, spec: {podSelector: {}, policyTypes: [Ingress]}}")
	c.API.Create("/api/v1/namespaces/default/pods",
		"{metadata: {name: web}, spec: {nodeName: node1, containers: [{name: main, image: none}]}}")
	node.WaitReady()
	pod := node.AddPod("web")

	lab.Eventually(t, "the daemon has counted a flow, the policy and a handshake", func() error {
		_, _ = pod.DialContext(t.Context(), "tcp", "203.0.113.2:1") // which is refused
		response, err := node.HTTP().Get(lab.HealthURL + "/metrics")
		lab.Must(t, "scraping", err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		page = string(body)
		if err != nil || !testkit.ContainsAll(page, `verdict="refused"`, `namespace_drops_total{`, "handshake_age") {
			time.Sleep(250 * time.Millisecond)
			return fmt.Errorf("the metrics are:\n%s", page)
		}
		return nil
	})
	return page
}

// The input of "promtool test rules".
type (
	promSeries struct {
		Series string `json:"series"`
		Values string `json:"values"`
	}
	promSample struct {
		Labels string  `json:"labels"`
		Value  float64 `json:"value"`
	}
	promQuery struct {
		Expr    string       `json:"expr"`
		Time    string       `json:"eval_time"`
		Samples []promSample `json:"exp_samples"`
	}
	promTest struct {
		Interval string       `json:"interval"`
		Series   []promSeries `json:"input_series"`
		Queries  []promQuery  `json:"promql_expr_test"`
	}
)

// Prometheus's own engine runs each query over a real daemon's series. The answer must not be empty, and
// must have each label that the legend names.
func TestDashboardFindsRealMetrics(t *testing.T) {
	t.Parallel()
	test := promTest{Interval: "1m"}
	sampleLine := regexp.MustCompile(`(?m)^(\w+)(?:\{(.*)\})? (\S+)$`)
	for _, sample := range sampleLine.FindAllStringSubmatch(busyMetrics(t), -1) {
		// The PodMonitor adds these labels. Each value grows, so that a counter has a rate.
		series := fmt.Sprintf(`%s{job="podway",instance="a",node="node1",%s}`, sample[1], sample[2])
		test.Series = append(test.Series, promSeries{series, sample[3] + "+1x5"})
	}
	variables := strings.NewReplacer("$node", "node1", "$__rate_interval", "4m")
	for _, q := range dashboardQueries(t) {
		expr := "(" + variables.Replace(q.Expr) + ")"
		for _, label := range regexp.MustCompile(`\{\{(\w+)\}\}`).FindAllStringSubmatch(q.LegendFormat, -1) {
			expr += " unless on (" + label[1] + ") vector(1)" // leaves out the series that lack the label
		}
		test.Queries = append(test.Queries, promQuery{"group(" + expr + ")", "5m", []promSample{{"{}", 1}}})
	}

	input, err := yaml.Marshal(map[string][]promTest{"tests": {test}})
	lab.Must(t, "encoding the queries", err)
	file := filepath.Join(t.TempDir(), "queries.yaml")
	lab.Must(t, "writing the queries", os.WriteFile(file, input, 0o600))
	if out, err := exec.Command(testkit.Path("promtool"), "test", "rules", file).CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, out)
	}
}
