package ctl

import (
	"fmt"
	"strings"

	"github.com/podway/podway/daemon/internal/report/status"
)

// showEgress adds a row for each egress address, and for each namespace whose annotation is wrong.
func showEgress(p *page, n status.Node) {
	if n.Egress == nil {
		return
	}
	how := map[string]string{"link": "on its own link", "lan": "on the LAN", "bgp": "by BGP"}
	for _, a := range n.Egress.Addresses {
		where := cell{plain, fmt.Sprintf("held by %s %s", a.Holder, how[a.Via])}
		if a.Holder == "" {
			where = cell{bad, "held by no node"}
		}
		where.text = fmt.Sprintf("%s of %s, %s", a.Address, strings.Join(a.Namespaces, ", "), where.text)
		p.cells(cell{plain, "Egress"}, where)
	}
	for _, r := range n.Egress.Refused {
		p.cells(cell{plain, "Egress"}, cell{bad, fmt.Sprintf("%.50q of %s is refused", r.Annotation, r.Namespace)})
	}
}
