package calico

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

const goodPool = "{metadata: {name: good}, spec: {cidr: 10.244.0.0/16, vxlanMode: Always}}"

// reviewOf takes the items of each kind, by the end of its path. It returns the obstacles and what has no equal.
func reviewOf(t *testing.T, items map[string]string, nodes ...*cluster.Node) string {
	get := func(_ context.Context, path string) ([]byte, error) {
		text := items[strings.TrimPrefix(strings.TrimPrefix(path, API), "/apis/networking.k8s.io/v1/namespaces/")]
		return yaml.YAMLToJSON([]byte("items: [" + strings.ReplaceAll(text, "\t", " ") + "]"))
	}
	review, err := Review(t.Context(), get, nodes)
	if err != nil {
		t.Fatal(err)
	}
	lines := review.Obstacles
	for _, p := range review.Policies {
		lines = append(lines, p.Unmatched...)
	}
	return strings.Join(lines, "\n")
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in\n%s", word, text)
		}
	}
}

func inOperatorsTier(namespace, name string) string {
	return fmt.Sprintf("{metadata: {namespace: %q, name: calico-system.%s}, spec: {tier: calico-system}},",
		namespace, name)
}

func TestOnlyTheOperatorsOwnPoliciesAreNoObstacle(t *testing.T) {
	items := map[string]string{
		"ippools": goodPool, "globalnetworkpolicies": inOperatorsTier("", "node-local-dns"),
		"networkpolicies": inOperatorsTier("calico-system", "default-deny") +
			inOperatorsTier("kube-system", "cluster-dns"),
	}
	if got := reviewOf(t, items); got != "" {
		t.Errorf("a default installation has the obstacles\n%s", got)
	}
	items["networkpolicies"] += inOperatorsTier("calico-system", "whisker")
	wantWords(t, reviewOf(t, items), "Whisker")
	items["calico-system/networkpolicies"] = "{metadata: {name: podway-whisker}}"
	if got := reviewOf(t, items); got != "" {
		t.Errorf("with Whisker closed, the obstacles are\n%s", got)
	}
	items["networkpolicies"] += inOperatorsTier("shop", "cluster-dns")
	wantWords(t, reviewOf(t, items), "NetworkPolicy shop/calico-system.cluster-dns")
}

func TestEachMalformedObjectIsNamedBesideTheOthers(t *testing.T) {
	wantWords(t, reviewOf(t, map[string]string{
		"ippools": goodPool + `, {metadata: {name: zeros}, spec: {cidr: 010.0.0.0/8}},
			{metadata: {name: huge}, spec: {cidr: "fd00::/48", blockSize: 64, vxlanMode: Always}}`,
		"networkpolicies": `{metadata: {namespace: a, name: empty}},
			{metadata: {namespace: a, name: b}, spec: {order: x}},
			{metadata: {namespace: a, name: odd}, spec: {ingress: [{action: Allow, destination: {ports: [80]}},
			{action: Allow, protocol: TCP, destination: {ports: ["90:80"]}},
			{action: Allow, protocol: TCP, destination: {ports: [0]}}, {action: Allow, source: {nets: [any]}}]}}`,
	}), "IPPool zeros is malformed", "blockSize 64 does not fit", "a/empty", "the whole policy: it is malformed",
		"rule 1: it has ports, and no protocol", `rule 2: "90:80" is not a port`, "rule 3: 0 is not a port",
		`rule 4: "any" is not a range`)
}

func TestManyNodesWithoutARangeAreOneObstacle(t *testing.T) {
	var nodes []*cluster.Node
	for i := range 100 {
		nodes = append(nodes, testNode(i, false))
		nodes[i].Ranges = nil
	}
	wantWords(t, reviewOf(t, map[string]string{"ippools": goodPool}, nodes...), "n4 and 95 more has no podCIDR")
}

func TestAMalformedBlockIsLeftAlone(t *testing.T) {
	const name, four = "10-244-1-0-30", `"allocations": [null, null, null, null]`
	for spec, want := range map[string]string{
		`{"cidr": "10.244.1.0/30", ` + four + `}`:                       "<nil>",
		`{"cidr": "none"}`:                                              "none",
		`{"cidr": "10.244.1.1/30", ` + four + `}`:                       "not a range",
		`{"cidr": "10.244.2.0/30", ` + four + `}`:                       "its name",
		`{"cidr": "0.0.0.0/0", ` + four + `}`:                           "lists 4 addresses",
		`{"cidr": "10.244.1.0/30", "sequenceNumber": -1, ` + four + `}`: "sequenceNumber",
	} {
		wantWords(t, fmt.Sprint(ParseBlock(Metadata{Name: name}, []byte(spec)).Fault), want)
	}
	a := Addresses{
		Nodes: []*cluster.Node{testNode(1, true)}, Malformed: []string{"10-244-1-64-26"},
		Pools: []Pool{
			testPool("10.244.0.0/16", 26),
			*ParsePool(Metadata{}, []byte(`{"cidr": "10.0.0.0/8", "blockSize": 16, "vxlanMode": "Always"}`)),
		},
	}
	writes, _ := a.Claims()
	a.apply(writes)
	if got := a.Shares()["n1"].Granted; len(writes) != 3 || holds(got, netip.MustParseAddr("10.244.1.64")) {
		t.Errorf("%d blocks were written, and %v granted", len(writes), got)
	}
}
