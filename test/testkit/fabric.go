package testkit

import (
	"fmt"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/lab"
)

// DropPodAddresses makes a router or LAN drop every packet that has a pod's
// address in its outer header, as the networks of clouds do.
func DropPodAddresses(t lab.T, fabric *lab.Host) (allow func()) {
	t.Helper()
	links, err := fabric.Netlink.LinkList()
	lab.Must(t, "listing links", err)
	var chains strings.Builder
	for _, link := range links {
		if _, ok := link.(*netlink.Veth); ok {
			fmt.Fprintf(&chains, `chain on-%[1]s { type filter hook ingress device %[1]s priority 0
				ip saddr 10.244.0.0/16 drop; ip daddr 10.244.0.0/16 drop
				ip6 saddr fd00:10:244::/48 drop; ip6 daddr fd00:10:244::/48 drop
			}
			`, link.Attrs().Name)
		}
	}
	fabric.Run("nft", "table netdev fabric {\n"+chains.String()+"}")
	return func() { fabric.Run("nft", "delete table netdev fabric") }
}
