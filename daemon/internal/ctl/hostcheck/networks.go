package hostcheck

import (
	"path"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/ctl/preflight"
	"github.com/podway/podway/internal/owned"
)

// OtherNetworks names what other pod networks have left. No file shows the chains of iptables, so it is told those.
func (h Host) OtherNetworks(chains []string) (results []Result) {
	links := h.within("/sys/class/net/", "*")
	pins := h.within("/sys/fs/bpf/", "*", "tc/globals/*")
	for _, network := range preflight.OtherNetworks {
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
	for _, name := range h.within(h.CNIConfDir+"/", "*.conf", "*.conflist", "*.json") {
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
	case strings.Contains(name, "flannel"):
		return []Result{{"flannel", Warning, file + " is in use",
			"Podway can take this node over while its pods run: see \"podwayctl migrate --dry-run\"."}}
	}
	return []Result{{"CNI config", Problem, file + " sorts before " + owned.Conflist,
		"The runtime would give new pods to that network. Stop what writes the file, and delete it."}}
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
