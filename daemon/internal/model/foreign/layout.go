package foreign

import (
	"encoding/json"
	"path"
	"slices"
)

// Layout is where a network keeps its things on one node.
type Layout struct {
	Network string `json:"network"`
	// Bridge holds the pods' links. A network without one routes to each pod, whose link's name has LinkPrefix.
	Bridge     string `json:"bridge"`
	LinkPrefix string `json:"linkPrefix,omitempty"`
	// IPAMDir holds a folder of host-local's leases for each network, if the network uses host-local.
	IPAMDir string `json:"ipamDir"`
	// DelegateDir holds, for each pod, the config that the network's plugin handed to bridge.
	DelegateDir string `json:"delegateDir"`
	// SubnetFile is where the network's daemon configures its plugin.
	SubnetFile string `json:"subnetFile"`
}

// Routed reports whether the network has a route to each pod, and no bridge.
func (l Layout) Routed() bool { return l.LinkPrefix != "" }

// LeaseDir holds host-local's leases.
func (l Layout) LeaseDir() string { return path.Join(l.IPAMDir, l.Network) }

// CacheDirs may hold the runtime's record of each ADD.
func (l Layout) CacheDirs() []string {
	return slices.Compact([]string{
		path.Join(path.Dir(l.IPAMDir), "results"), "/var/lib/cni/results",
	})
}

// builtIn are the plugins whose work Podway does by itself.
var builtIn = []string{"portmap", "bandwidth"}

// CarryOver appends to one conflist the plugins that others, such as a mesh, chained to another.
// It reports false if there is nothing to add.
func CarryOver(from, to []byte) ([]byte, bool) {
	var source struct{ Plugins []json.RawMessage }
	var target map[string]json.RawMessage
	var plugins []json.RawMessage
	if json.Unmarshal(from, &source) != nil || json.Unmarshal(to, &target) != nil ||
		json.Unmarshal(target["plugins"], &plugins) != nil || len(source.Plugins) == 0 {
		return to, false
	}
	present := slices.Clone(builtIn)
	for _, p := range plugins {
		present = append(present, typeOf(p))
	}
	// The first plugin is the network's own.
	chained := slices.DeleteFunc(source.Plugins[1:], func(p json.RawMessage) bool {
		return slices.Contains(present, typeOf(p))
	})
	if len(chained) == 0 {
		return to, false
	}
	target["plugins"], _ = json.Marshal(append(plugins, chained...))
	data, _ := json.MarshalIndent(target, "", "  ")
	return append(data, '\n'), true
}

func typeOf(plugin json.RawMessage) string {
	var p struct{ Type string }
	_ = json.Unmarshal(plugin, &p)
	return p.Type
}
