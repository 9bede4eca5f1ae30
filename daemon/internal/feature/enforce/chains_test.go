package enforce

import (
	"net/netip"
	"testing"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestGoldenRuleset(t *testing.T) {
	t.Parallel()
	http := policy.PortName{Protocol: policy.TCP, Name: "http"}
	office := []policy.Block{{CIDR: netip.MustParsePrefix("192.168.0.0/16"), Except: lab.Prefixes("192.168.9.0/24")}}
	program := policy.Compile([]*policy.Policy{{
		Ref: policy.Ref{Namespace: "shop", Name: "web"}, Isolates: [2]bool{true, true},
		Rules: [2][]policy.Rule{
			policy.Ingress: {{
				Peers: []policy.Peer{{Namespace: "shop"}}, Blocks: office, NamedPorts: []policy.PortName{http},
				Ports: []policy.PortRange{{Protocol: policy.TCP, First: 8000, Last: 8099}},
			}},
			policy.Egress: {
				{AnyPeer: true, Ports: []policy.PortRange{{Protocol: policy.UDP, First: 53, Last: 53}}},
				{Blocks: office, AnyPort: true},
			},
		},
	}, {
		Ref: policy.Ref{Name: "no-office"}, Tier: policy.Admin, Namespaces: policy.KnownNamespaces,
		Rules: [2][]policy.Rule{policy.Egress: {{Action: policy.Deny, Blocks: office, AnyPort: true}}},
	}})
	web := &policy.Pod{
		Ref:   policy.Ref{Namespace: "shop", Name: "web-0"},
		Addrs: []netip.Addr{netip.MustParseAddr("10.244.1.2")}, Ports: []policy.NamedPort{{PortName: http, Port: 80}},
	}
	cluster := policy.Cluster{Pods: []*policy.Pod{web}, Namespaces: map[string]policy.Labels{"shop": {}}}
	view := policy.NewView(cluster, "node", []policy.Attachment{{Link: "pwvweb", Addrs: web.Addrs, Pod: web.Ref}})

	node := lab.NewHost(t, "node")
	tableIn(t, node)(func(tbl *table) error {
		_, err := tbl.apply(program, program.Fill(view), nil)
		return err
	})
	testkit.GoldenRuleset(t, node, owned.PolicyTable, owned.PolicyTable)
	// Hosts save their ruleset with nft and load it at boot, all or nothing.
	lab.NewHost(t, "restored").Run("nft", "--file", "testdata/"+owned.PolicyTable+".nft")
}
