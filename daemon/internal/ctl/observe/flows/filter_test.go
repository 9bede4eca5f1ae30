package flows

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/report/status"
)

func TestEachWayToWriteAnEndSelectsItAndNoOther(t *testing.T) {
	db := status.Identity{Service: "shop/sql", Dialled: netip.MustParseAddrPort("10.96.0.5:80")}
	db.To.Address, db.To.Pod = netip.MustParseAddr("10.244.1.2"), status.Ref{Namespace: "shop", Name: "db-0"}
	db.To.Workload, db.To.Node = "db", "worker-1"
	var outside, node status.Identity
	outside.To.Address, outside.To.Name = netip.MustParseAddr("2001:db8::1"), "api.example.com"
	node.To.Address, node.To.Node = netip.MustParseAddr("192.168.1.11"), "worker-1"

	flows := map[string]*status.Identity{"db": &db, "outside": &outside, "node": &node}
	for want, texts := range map[string]string{
		"db": "db db-0 shop/db shop/db-0 pod/shop/db-0 deploy/db shop/sql svc/sql svc/shop/sql 10.244.1.2 " +
			"10.244.1.9/24 10.96.0.5 ::ffff:10.244.1.2",
		"outside": "api.example.com API.example.com. *.example.com 2001:db8::1 [2001:db8::1] 2001:db8::/32",
		"node":    "node/worker-1 192.168.0.0/16",
		"":        "other/db svc/db pod/sql example.com *.ample.com node/worker-2",
	} {
		for text := range strings.FieldsSeq(texts) {
			filter, err := ParseEnd(text)
			for name, flow := range flows {
				if selected := (status.FlowQuery{To: filter}).Selects(flow); err != nil || selected != (name == want) {
					t.Errorf("%s selects %s: %t (%v)", text, name, selected, err)
				}
			}
		}
	}
	for _, text := range []string{
		"", "10.0.0", "10.0.0.0/33", "10.0.0.1:80", "shop/", "a/b/c", "svc/", "node/", "a b", "*",
	} {
		if filter, err := ParseEnd(text); err == nil {
			t.Errorf("%q is read as %+v", text, filter)
		}
	}
}
