package hostcheck

import (
	"path"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/preflight"
	"github.com/podway/podway/daemon/internal/feature/takeover/drivers"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/owned"
)

// OtherNetworks names what other pod networks have left. No file shows the chains of iptables, so it is told those.
func (h Host) OtherNetworks(chains []string) (results []Result) {
	links := h.within("/sys/class/net/", "*")
	pins := h.within("/sys/fs/bpf/", "*", "tc/globals/*")
	configs := h.within(h.CNIConfDir+"/", "*.conf", "*.conflist", "*.json")
	// The traces of a network that can be taken over are then no leftovers.
	takeOver := slices.ContainsFunc(configs, func(name string) bool { return driverOf(name) != nil })
	for _, network := range preflight.OtherNetworks {
		if takeOver && len(network.DaemonSets) == 0 {
			continue
		}
		var found []string
		for _, traces := range []struct {
			kind  string
			names []string
		}{
			{"links", preflight.Matching(links, network.Links)},
			{"iptables chains", preflight.Matching(chains, network.Chains)},
			{"eBPF objects", preflight.Matching(pins, network.Pins)},
		} {
			if len(traces.names) > 0 {
				found = append(found, traces.kind+" "+few(traces.names))
			}
		}
		if len(found) > 0 {
			results = append(results, Result{network.Name, Problem, "left " + strings.Join(found, "; "),
				"Its routes, masquerade and programs would go on acting on pod traffic. Drain the node, stop " +
					network.Name + " there, and reboot."})
		}
	}
	for _, name := range configs {
		results = append(results, h.judgeConfig(name)...)
	}
	if len(results) == 0 {
		return []Result{{"Other networks", OK, "none has left anything", ""}}
	}
	return results
}

func (h Host) judgeConfig(name string) []Result {
	file := path.Join(h.CNIConfDir, name)
	switch {
	case name >= owned.Conflist || strings.Contains(name, "multus"):
		return nil
	case driverOf(name) != nil:
		return []Result{{driverOf(name).Title, Warning, file + " is in use",
			"Podway can take this node over while its pods run: see \"podwayctl migrate --dry-run\"."}}
	}
	return []Result{{"CNI config", Problem, file + " sorts before " + owned.Conflist,
		"The runtime would give new pods to that network. Stop what writes the file, and delete it."}}
}

// driverOf returns the driver of the network that a config file is named after, or nil.
func driverOf(config string) *foreign.Driver {
	for _, driver := range drivers.All {
		if strings.Contains(config, driver.Name) {
			return driver
		}
	}
	return nil
}

// within returns the matches of patterns in a folder, without that.
func (h Host) within(folder string, patterns ...string) (names []string) {
	for _, pattern := range patterns {
		for _, match := range h.glob(path.Join(folder, pattern)) {
			names = append(names, strings.TrimPrefix(match, path.Clean(folder)+"/"))
		}
	}
	return names
}

func few(names []string) string {
	const most = 4
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > most {
		return strings.Join(names[:most], ", ") + " and more"
	}
	return strings.Join(names, ", ")
}
