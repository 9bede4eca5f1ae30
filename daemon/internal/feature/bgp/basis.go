package bgp

import (
	"net/netip"
	"path/filepath"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/owned"
)

// basis is what the sessions and the routes depend on, apart from the flags and the LoadBalancer addresses. It is
// stored in the run folder, so that a daemon that restarts with no API server goes on as before.
type basis struct {
	Host      host                 `json:"host"`
	Ranges    []netip.Prefix       `json:"ranges"`
	Overrides cluster.BGPOverrides `json:"overrides"`
	// HasServed and Demotion are those of yielding.
	HasServed bool     `json:"hasServed"`
	Demotion  demotion `json:"demotion"`
}

// host is what next hops depend on.
type host struct {
	// V4 and V6 are the node's addresses on the uplink.
	V4 netip.Addr `json:"v4"`
	V6 netip.Addr `json:"v6"`
	// Subnets are those of all links. When they change, the next hops are looked up again.
	Subnets []netip.Prefix `json:"subnets"`
}

func basisPath(dataDir string) string { return filepath.Join(owned.RunDir(dataDir), "bgp-routes.json") }

// basisOf has no range for a Node that is deleted.
func basisOf(network *plan.Network, nodeExists bool) basis {
	b := basis{Host: host{V4: network.Host.V4, V6: network.Host.V6}, Overrides: network.Self.BGP}
	for _, subnet := range network.Host.Subnets {
		b.Host.Subnets = append(b.Host.Subnets, subnet.Prefix)
	}
	if nodeExists {
		b.Ranges = network.Local.Covered // a refused range would draw away what it overlaps
	}
	return b
}
