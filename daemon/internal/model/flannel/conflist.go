// Package flannel reads the formats that flannel and its plugins leave on a
// node, and decides what taking over and giving back have to do. It is pure.
package flannel

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
)

// Layout is where flannel keeps its things on one node.
type Layout struct {
	Network string `json:"network"`
	Bridge  string `json:"bridge"`
	// IPAMDir holds a folder of host-local's leases for each network.
	IPAMDir string `json:"ipamDir"`
	// DelegateDir holds, for each pod, the config that the plugin flannel handed to bridge.
	DelegateDir string `json:"delegateDir"`
	SubnetFile  string `json:"subnetFile"`
}

// UsualLayout is that of flannel's own manifest, and of k3s.
var UsualLayout = Layout{
	Network: "cbr0", Bridge: "cni0", IPAMDir: "/var/lib/cni/networks", DelegateDir: "/var/lib/cni/flannel",
	SubnetFile: "/run/flannel/subnet.env",
}

// LeaseDir holds host-local's leases.
func (l Layout) LeaseDir() string { return path.Join(l.IPAMDir, l.Network) }

// CacheDirs may hold the runtime's record of each ADD.
func (l Layout) CacheDirs() []string {
	return slices.Compact([]string{
		path.Join(path.Dir(l.IPAMDir), "results"), path.Join(path.Dir(UsualLayout.IPAMDir), "results"),
	})
}

type plugin struct {
	Type, Bridge, DataDir, SubnetFile string
	IPAM                              struct{ DataDir string }
	Delegate                          struct{ Type, Bridge, Name string }
}

// Conflist is what a CNI config says of flannel.
type Conflist struct {
	Layout
	// Plugin is the one that makes the pods' links. Only "bridge" can be taken over.
	Plugin string
}

// ParseConflist reports false for a config that is not flannel's. It takes a list, or a single plugin.
func ParseConflist(data []byte) (Conflist, bool) {
	var list struct {
		plugin
		Name    string
		Plugins []plugin
	}
	if err := json.Unmarshal(data, &list); err != nil {
		return Conflist{}, false
	}
	first, usual := append(list.Plugins, list.plugin)[0], UsualLayout
	c := Conflist{Plugin: first.Type, Layout: Layout{
		Network: cmp.Or(list.Name, usual.Network), Bridge: cmp.Or(first.Delegate.Bridge, first.Bridge, usual.Bridge),
		IPAMDir: cmp.Or(first.IPAM.DataDir, usual.IPAMDir), DelegateDir: cmp.Or(first.DataDir, usual.DelegateDir),
		SubnetFile: cmp.Or(first.SubnetFile, usual.SubnetFile),
	}}
	if first.Type == "flannel" {
		c.Plugin = cmp.Or(first.Delegate.Type, "bridge")
		return c, true
	}
	return c, first.Type == "bridge" && list.Name == usual.Network
}

// ownPlugins do what both networks do by themselves.
var ownPlugins = []string{"flannel", "bridge", "podway", "portmap", "bandwidth"}

// CarryOver appends to one conflist the plugins that others, such as a mesh, chained to another.
// It reports false if there is nothing to add.
func CarryOver(from, to []byte) ([]byte, bool) {
	var source struct{ Plugins []json.RawMessage }
	var target map[string]json.RawMessage
	var plugins []json.RawMessage
	if json.Unmarshal(from, &source) != nil || json.Unmarshal(to, &target) != nil ||
		json.Unmarshal(target["plugins"], &plugins) != nil {
		return to, false
	}
	present := slices.Clone(ownPlugins)
	for _, p := range plugins {
		present = append(present, typeOf(p))
	}
	chained := slices.DeleteFunc(source.Plugins, func(p json.RawMessage) bool {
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
