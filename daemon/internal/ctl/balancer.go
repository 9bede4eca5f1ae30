package ctl

import (
	"cmp"
	"fmt"

	"github.com/podway/podway/daemon/internal/report/status"
)

// showBalancer adds a row for each BGP session and each LoadBalancer address.
func showBalancer(p *page, n status.Node) {
	for _, s := range n.BGP {
		state := cell{bad, fmt.Sprintf("%s, AS %d: down, %s", s.Peer, s.ASN, cmp.Or(s.Cause, "connecting"))}
		if s.Up {
			state = cell{plain, fmt.Sprintf("%s, AS %d: established %s, %s announced", s.Peer, s.ASN, ago(s.Since),
				count(len(s.Announced), "route"))}
		}
		p.cells(cell{plain, "BGP"}, state)
	}
	for _, a := range n.LoadBalancer {
		where := cell{plain, fmt.Sprintf("held by %s on %s", a.Holder, a.Link)}
		if a.Link == "" {
			where.text = "on no link of this node"
		} else if a.Holder == "" {
			where = cell{warning, "held by no node on " + a.Link}
		} else if a.HolderHealth != "" {
			where = cell{warning, where.text + ", which is " + a.HolderHealth}
		}
		where.text = fmt.Sprintf("%s of %s, %s", a.Address, join(a.Services), where.text)
		p.cells(cell{plain, "LoadBalancer"}, where)
	}
}
