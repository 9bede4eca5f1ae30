package ctl

import (
	"slices"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
)

var listings = []string{"status", "peers", "leases", "ranges", "services", "drops", "disconnect"}

func TestAWrongCallExitsWith2(t *testing.T) {
	t.Parallel()
	here := lab.NewHost(t, "workstation")
	calls := map[string]string{
		"stauts":                         "unknown command",
		"status extra":                   "unknown command",
		"status --node -oProxyCommand=x": "not a node's name",
		"status -o yaml":                 "text, wide or json",
		"leases -n Shop":                 "no namespace's name",
		"leases --namespace=":            "is empty",
		"drops --pod a/b -n c":           "not in the namespace",
		"drops --since yesterday":        "such as 90s",
		"rotate-key":                     "--node",
		"capture":                        "1 arg",
		"check --exec ssh":               "{node}",
		"check --timeout 0":              "from 100ms",
		"check --node a,,b":              "not a node's name",
		"explain a":                      "a source and a destination",
		"explain a b":                    "port",
		"preflight":                      "--kubeadm-config or --cluster-cidr",
		"demo -o yaml":                   "text or json",
		"migrate --no-such-flag":         "unknown flag",
	}
	for _, listing := range listings {
		calls[listing+" --all --node a -o json"] = "none of the others"
	}
	for args, want := range calls {
		if err := run(t, here, strings.Fields(args)...).is(2, want); err != nil {
			t.Error(err)
		}
	}
}

func TestHelpGroupsTheCommandsByJob(t *testing.T) {
	t.Parallel()
	help := run(t, lab.NewHost(t, "workstation"), "--help").want(0, "See the network: status", "Find a fault: check")
	_, rest, _ := strings.Cut(help.out, "Additional Commands:\n")
	ungrouped, _, _ := strings.Cut(rest, "\n\n")
	for line := range strings.Lines(ungrouped) {
		if name := strings.Fields(line)[0]; !slices.Contains([]string{"version", "help", "completion"}, name) {
			t.Errorf("the command %s is under no job", name)
		}
	}
}

// listingsShareOneGrammar needs the pods and Services that explainTakesEveryKindOfEnd has made.
func listingsShareOneGrammar(c *cluster) {
	c.ctl("status").want(0, "NODE VERSION STATE", "node1", "node3")
	c.ctl("peers").want(0, "ON NODE NODE", "node1 node2 10.244.2.0/24 direct", "node3 node1 10.244.1.0/24 vxlan")
	c.ctl("ranges", "--node", "node2").want(0, "node2 10.244.2.0/24")

	type lease struct {
		Node string
		Pod  struct{ Namespace, Name string }
	}
	leases := decode[[]lease](c.ctl("leases", "-n", "shop", "-o", "json").want(0))
	db := slices.IndexFunc(leases, func(l lease) bool { return l.Pod.Name == "db" })
	if db < 0 || leases[db].Node != "node3" {
		c.t.Errorf("the leases of the namespace shop are %+v", leases)
	}
	if other := decode[[]lease](c.ctl("leases", "-n", "kube-public", "-o", "json").want(0)); len(other) > 0 {
		c.t.Errorf("a namespace with no pod has the leases %+v", other)
	}

	c.ctl("leases", "-n", "shpo").want(1, "no pod or namespace", "shpo")
	c.ctl("drops", "--pod", "shop/wbe").want(1, "no pod or namespace", "shop/wbe")
	c.ctl("drops", "--pod", "shop/web").want(0)
	onNode(c.t, c.Nodes[0], "drops", "-n", "shpo").want(1, "no pod or namespace", "shpo")
	onNode(c.t, c.Nodes[0], "drops", "--pod", "web").want(0)

	complete := func(words ...string) outcome {
		return run(c.t, c.Router, slices.Concat([]string{"__complete", words[0]}, c.reach[:2], words[1:])...)
	}
	complete("leases", "-n", "").want(0, "kube-public kube-system shop")
	complete("capture", "").want(0, "shop/db", "shop/web")
	complete("services", "").want(0, "default/kubernetes")
	complete("explain", "-n", "shop", "web", "").want(0, "svc/db")
}
