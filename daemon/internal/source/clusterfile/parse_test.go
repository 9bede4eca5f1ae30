package clusterfile

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"
)

const (
	nodeYAML = `apiVersion: v1
kind: Node
metadata:
  name: a
spec:
  podCIDRs: ["10.244.1.0/24"]
status:
  addresses:
  - {type: InternalIP, address: "192.168.1.11"}
`
	servicesYAML = "kind: ServiceCIDR\nmetadata: {name: s}\nspec: {cidrs: [10.96.0.0/12]}\n"
	plain        = nodeYAML + "---\n" + servicesYAML

	nodeJSON = `{"kind":"Node","metadata":{"name":"a"},"spec":{"podCIDR":"10.244.1.0/24"},` +
		`"status":{"addresses":[{"type":"InternalIP","address":"192.168.1.11"},{"type":"Hostname","address":"a"}]}}`
	servicesJSON = `{"kind":"ServiceCIDR","metadata":{"name":"s"},"spec":{"cidrs":["10.96.0.0/12"]}}`
)

func item(document string) string {
	return "- " + strings.ReplaceAll(strings.TrimSpace(document), "\n", "\n  ") + "\n"
}

func TestOrdinaryFilesAllMeanTheSame(t *testing.T) {
	want, err := Parse([]byte(plain))
	if err != nil || len(want.Nodes[0].Ranges) != 1 || len(want.Nodes[0].InternalIPs) != 1 ||
		len(want.Services.Ranges) != 1 {
		t.Fatalf("the plain file gives %+v, %v", want, err)
	}
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(plain)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"a BOM":           "\ufeff" + plain,
		"CRLF":            strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(plain, "\n", "\r"),
		"end markers":     nodeYAML + "...\n" + servicesYAML + "...\n",
		"UTF-16":          string(wide),
		"empty documents": "---\n# nothing\n---\n" + plain + "---\n\n---\n",
		"spaces":          strings.NewReplacer(`"1`, `" 1`, `4"`, `4 "`).Replace(plain),
		"kubectl's list": "apiVersion: v1\nkind: List\nmetadata: {resourceVersion: \"\"}\nitems:\n" + item(nodeYAML) +
			item(servicesYAML),
		"the API's list": `{"kind":"NodeList","items":[` + strings.Replace(nodeJSON, `"kind":"Node",`, "", 1) +
			"]}\n---\n" + servicesYAML,
		"a directive": "%YAML 1.1\n---\n" + plain,
		"a merge key with overrides": "kind: Node\nbase: &base {name: b, labels: {1: x}}\n" +
			strings.Replace(nodeYAML, "kind: Node\nmetadata:\n", "metadata:\n  <<: *base\n", 1) + "---\n" +
			servicesYAML,
		"a key of a later Kubernetes": nodeYAML + "  novelty: 1\n---\n" + servicesYAML,
		"a JSON array":                "\ufeff[\t" + nodeJSON + "," + servicesJSON + "]",
		"JSON lines":                  nodeJSON + "\n" + servicesJSON,
	} {
		if got, err := Parse([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("with %s it gives %+v, %v", name, got, err)
		}
	}
}

func TestWrongFileGetsAnErrorWithTheKeyAndTheValue(t *testing.T) {
	for _, c := range [][]string{
		{"10.244.1.0/24", "10.244.1.5/24", "spec.podCIDRs", "10.244.1.5/24", "write 10.244.1.0/24", `Node "a"`},
		{"10.244.1.0/24", "10.244.1.0/33", "spec.podCIDRs", "10.244.1.0/33"},
		{`"10.244.1.0/24"`, "10.244.1.0/24, 10.244.2.0/24", "spec.podCIDRs", "10.244.2.0/24"},
		{`["10.244.1.0/24"]`, "10.244.1.0/24", "spec.podCIDRs", "10.244.1.0/24", "a list"},
		{"podCIDRs", "podCDIRs", "spec.podCDIRs", "spec.podCIDRs"},
		{"192.168.1.11", "192.168.1.311", "status.addresses", "192.168.1.311"},
		{"addresses:", "adresses:", `Node "a"`, "status.adresses", "status.addresses"},
		{"status:\n  addresses:\n", "  status:\n   addresses:\n ", `Node "a"`, "spec.status", "status.addresses"},
		{"status:\n", "", "spec.addresses", "status.addresses"},
		{"status:", "staus:", `"staus"`},
		{"spec:\n  podCIDRs", "podCIDRs", `"podCIDRs"`, "spec.podCIDRs"},
		{"{name: s}", "name: s", "line 12"},
		{"InternalIP", "Internal", "status.addresses", `"Internal"`},
		{"10.96.0.0/12", "10.97.0.0/12", "spec.cidrs", "write 10.96.0.0/12", "line 11"},
		{"cidrs:", "cidr:", "spec.cidrs", "missing"},
		{"kind: Node", "kind: Pod", "kind", `"Pod"`},
		{"name: a", `name: "a\nb"`, "metadata.name", `"a\nb"`},
		{"name: a", "name: 7", "metadata.name", "7"},
		{"name: a", "name: a\n  annotations: {podway.github.io/endpoint: here}", "podway.github.io/endpoint", `"here"`},
		{"---\n", "---\n" + nodeYAML + "---\n", `Node "a"`, "twice"},
		{"---\n", "", "kind", "already"},
		{nodeYAML, "", "no Node"},
		{nodeYAML, "hello\n", "hello", "not an object"},
	} {
		_, err := Parse([]byte(strings.Replace(plain, c[0], c[1], 1)))
		for _, word := range c[2:] {
			if err == nil || !strings.Contains(err.Error(), word) {
				t.Errorf("with %q for %q the error is %v, and lacks %q", c[1], c[0], err, word)
			}
		}
	}
}

func TestExampleLoads(t *testing.T) {
	if c, err := Load("../../../../conf/examples/cluster.yaml"); err != nil || len(c.Nodes) != 2 ||
		len(c.Services.Ranges) != 1 {
		t.Fatalf("it gives %+v, %v", c, err)
	}
}

func TestOversizedFileIsRefusedUnread(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	if err := os.WriteFile(path, []byte(plain), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(path, 1<<40); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(path); err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Fatalf("the error is %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(plain))
	f.Add([]byte(nodeJSON + servicesJSON))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse(data)
		if err != nil {
			return
		}
		for _, n := range c.Nodes {
			for _, r := range n.Ranges {
				if !r.IsValid() || r != r.Masked() || len(n.Ranges) > 2 {
					t.Fatalf("node %q has the ranges %v", n.Name, n.Ranges)
				}
			}
		}
	})
}
