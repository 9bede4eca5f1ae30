package chart

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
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

// busyMetrics returns the metrics of two daemons. The first has every feature on, a peer, a policy, an egress address
// and a refused connection. The second has taken over from flannel.
func busyMetrics(t *testing.T) (pages [2]string) {
	site := lab.NewSite(t, lab.IPv4)
	node, _, takenOver := site.AddNode(site.Near), site.AddNode(site.Near), site.AddNode(site.Near)
	c := testkit.NewCluster(t, site)
	admin := "--kubeconfig=" + c.API.Kubeconfig(testkit.AdminToken)
	node.AddAddr("eth0", netip.MustParsePrefix("192.168.1.240/32"))
	for _, n := range site.Nodes[:2] {
		n.StartDaemon(testkit.Bin("podwayd"), admin, "--flows", "--egress-cidr=192.168.1.240/32",
			"--service-proxy", "--encryption=wireguard", "--load-balancer-cidr=192.168.1.200-210",
			"--bgp-asn=64512", "--bgp-peer=192.168.1.1=65000")
	}
	takenOver.StartDaemon(testkit.Bin("podwayd"), admin, "--take-over=flannel")
	c.API.Apply(`{apiVersion: v1, kind: Namespace,
		metadata: {name: default, annotations: {podway.github.io/egress-address: 192.168.1.240}}}`)
	c.API.Create("/apis/networking.k8s.io/v1/namespaces/default/networkpolicies",
		"{metadata: {name: closed}, spec: {podSelector: {}, policyTypes: [Ingress]}}")
	c.API.Create("/api/v1/namespaces/default/pods",
		"{metadata: {name: web}, spec: {nodeName: node1, containers: [{name: main, image: none}]}}")
	node.WaitReady()
	pod := node.AddPod("web")

	lab.Eventually(t, "the daemons have all of their series", func() error {
		_, _ = pod.Reach(lab.TCP, netip.AddrPortFrom(site.OutsideAddrs[0], 1), time.Second) // which is refused
		_, _ = pod.Reach(lab.UDP, netip.AddrPortFrom(site.OutsideAddrs[0], lab.EchoPort), time.Second)
		pages = [2]string{scrape(node), scrape(takenOver)}
		if !testkit.ContainsAll(pages[0]+pages[1], `verdict="refused"`, `namespace_drops_total{`, "handshake_age",
			"source_ports_used_ratio{", "flannel_peers") {
			time.Sleep(250 * time.Millisecond)
			return fmt.Errorf("the metrics are:\n%s", pages)
		}
		return nil
	})
	return pages
}

// scrape returns nothing while the daemon does not answer.
func scrape(n *lab.Node) string {
	response, err := n.HTTP().Get(lab.HealthURL + "/metrics")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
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
	for i, page := range busyMetrics(t) {
		for _, sample := range sampleLine.FindAllStringSubmatch(page, -1) {
			// The PodMonitor adds these labels. Each value grows, so that a counter has a rate.
			series := fmt.Sprintf(`%s{job="podway",instance="%d",node="node%[2]d",%s}`, sample[1], i, sample[2])
			test.Series = append(test.Series, promSeries{series, sample[3] + "+1x5"})
		}
	}
	variables := strings.NewReplacer("$node", "node.*", "$__rate_interval", "4m")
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
