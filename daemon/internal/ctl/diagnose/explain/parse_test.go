package explain

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/model/policy"
)

func TestParse(t *testing.T) {
	named := func(kind Kind, namespace, name string) Name {
		return Name{Kind: kind, Ref: policy.Ref{Namespace: namespace, Name: name}}
	}
	for text, want := range map[string]Question{
		"web:80":                {To: named(Pod, "", "web"), Protocol: "TCP", Port: 80},
		"DB.vendor.test.:80":    {To: named(Domain, "", "db.vendor.test"), Protocol: "TCP", Port: 80},
		"node:80":               {To: named(Pod, "", "node"), Protocol: "TCP", Port: 80},
		"shop/web:http":         {To: named(Pod, "shop", "web"), Protocol: "TCP", PortName: "http"},
		"pod/node/web:1/sctp":   {To: named(Pod, "node", "web"), Protocol: "SCTP", Port: 1},
		"node/a.example:22":     {To: named(Node, "", "a.example"), Protocol: "TCP", Port: 22},
		"svc/system/dns:53/UDP": {To: named(Service, "system", "dns"), Protocol: "UDP", Port: 53},
		"[fd00::1]:443": {
			To: Name{Kind: Address, Addr: netip.MustParseAddr("fd00::1")}, Protocol: "TCP", Port: 443,
		},
	} {
		want.From = named(Pod, "", "client")
		if got, err := Parse("client", text); err != nil || got != want {
			t.Errorf("%s: got %#v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"web": "no port", "fd00::1:443": "no port", "web:0": "from 1 to 65535", "web:65536": "from 1 to 65535",
		"web:":        "from 1 to 65535",
		"web:80/icmp": "tcp, udp or sctp", "node/a/b:80": "none of", "../secrets:80": "none of", ":80": "none of",
	} {
		if _, err := Parse("client", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
