package preflight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/feature/takeover/drivers"
)

// Network is another pod network, and the names by which its traces are known. Each is a prefix.
type Network struct {
	Name                      string
	DaemonSets, Links, Chains []string
	// Pins are under /sys/fs/bpf.
	Pins []string
}

// OtherNetworks are those whose traces are named on a node that was drained. One with DaemonSets cannot be
// taken over in any other way.
var OtherNetworks = []Network{
	{
		Name: "Calico", Chains: []string{"cali-"},
		Links: []string{"cali", "vxlan.calico", "vxlan-v6.calico", "wireguard.cali", "wg-v6.cali", "bpfin.cali"},
		Pins:  []string{"calico", "tc/globals/cali_"},
	},
	{
		Name: "Cilium", DaemonSets: []string{"cilium"}, Chains: []string{"CILIUM_"},
		Links: []string{"cilium_", "lxc_health"}, Pins: []string{"cilium", "tc/globals/cilium_"},
	},
	{
		Name: "Weave", DaemonSets: []string{"weave-net"}, Chains: []string{"WEAVE"},
		Links: []string{"weave", "vethwe", "datapath", "vxlan-6784"},
	},
}

// Matching returns the names that start with one of the prefixes.
func Matching(names, prefixes []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}

// OtherDaemonSets warns of the networks that have one of these DaemonSets.
func OtherDaemonSets(names []string) (warnings []string) {
	for _, network := range OtherNetworks {
		if found := Matching(names, network.DaemonSets); len(found) > 0 {
			warnings = append(warnings,
				fmt.Sprintf("%s is installed (DaemonSet %s), and keeps the nodes for as long as it runs there: move "+
					"them by draining, and check each with \"podwayctl preflight --host\"",
					network.Name, strings.Join(found, ", ")))
		}
	}
	for _, driver := range drivers.All {
		if slices.ContainsFunc(names, driver.IsDaemonSet) {
			warnings = append(warnings,
				driver.Title+" is installed: see \"podwayctl migrate --dry-run\" before you install Podway")
		}
	}
	return warnings
}
