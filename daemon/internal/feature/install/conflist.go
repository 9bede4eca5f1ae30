package install

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/atomicfile"
	"github.com/podway/podway/internal/owned"
)

// ForeignConfig is the problem of another network's config that the runtime prefers.
const ForeignConfig problem.Kind = "ForeignCNIConfig"

// DefaultCNIVersion is the newest that containerd 1.6, and many plugins that are
// chained after Podway, can take.
const DefaultCNIVersion = "1.0.0"

// Conflist describes the config file.
type Conflist struct {
	Dir        string
	CNIVersion string
	DataDir    string
	Ranges     []netip.Prefix
	MTU        int
	// NeedsDaemon makes ADD fail while the data folder lacks the node's state.
	NeedsDaemon bool
}

// Path returns the file's place.
func (c Conflist) Path() string { return filepath.Join(c.Dir, owned.Conflist) }

func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}

func (c Conflist) entry() json.RawMessage {
	type subnet struct {
		Subnet netip.Prefix `json:"subnet"`
	}
	type ipam struct {
		Type    string     `json:"type"`
		Ranges  [][]subnet `json:"ranges"`
		DataDir string     `json:"dataDir"`
	}
	addresses := ipam{Type: ipamPlugin, DataDir: c.DataDir}
	for _, r := range c.Ranges {
		addresses.Ranges = append(addresses.Ranges, []subnet{{r}})
	}
	return encode(struct {
		Type         string          `json:"type"`
		MTU          int             `json:"mtu"`
		NeedsDaemon  bool            `json:"needsDaemon,omitempty"`
		Capabilities map[string]bool `json:"capabilities"`
		IPAM         ipam            `json:"ipam"`
	}{
		mainPlugin, c.MTU, c.NeedsDaemon, map[string]bool{
			"portMappings": true, "bandwidth": true, "ips": true, owned.PodAnnotationsCapability: true,
		}, addresses,
	})
}

// Apply writes the file unless it already means the same. Plugins and keys
// that another program added stay.
func (c Conflist) Apply() (changed bool, err error) {
	old, _ := os.ReadFile(c.Path())
	var list map[string]json.RawMessage
	var plugins []json.RawMessage
	if json.Unmarshal(old, &list) != nil || json.Unmarshal(list["plugins"], &plugins) != nil {
		list, plugins = map[string]json.RawMessage{}, nil // missing, or no runtime could use it
	}
	if i := slices.IndexFunc(plugins, func(p json.RawMessage) bool { return pluginType(p) == mainPlugin }); i >= 0 {
		plugins[i] = c.entry()
	} else {
		plugins = slices.Insert(plugins, 0, c.entry())
	}
	list["name"] = encode(owned.Network)
	list["cniVersion"] = encode(c.CNIVersion)
	list["plugins"] = encode(plugins)
	// A runtime would send the newest of these to every plugin of the chain, without asking them.
	delete(list, "cniVersions")
	data, err := json.MarshalIndent(list, "", "  ")
	if err != nil || sameJSON(old, data) {
		return false, err
	}
	return atomicfile.Write(c.Path(), append(data, '\n'), 0o644)
}

func pluginType(plugin json.RawMessage) string {
	var p struct{ Type string }
	_ = json.Unmarshal(plugin, &p)
	return p.Type
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

// Foreign reports a config that sorts before Podway's, as runtimes use only the first.
func (c Conflist) Foreign() []problem.Problem {
	entries, _ := os.ReadDir(c.Dir)
	for _, e := range entries {
		if e.Name() >= owned.Conflist {
			break
		}
		if e.IsDir() || !slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(e.Name())) {
			continue
		}
		path := filepath.Join(c.Dir, e.Name())
		if data, _ := os.ReadFile(path); multusOverPodway(data) {
			break
		}
		return []problem.Problem{
			problem.New(ForeignConfig, "%q sorts before %s, so the container runtime gives new pods to that network "+
				"and not to Podway; uninstall that network and delete the file", path, owned.Conflist),
		}
	}
	return nil
}

func multusOverPodway(config []byte) bool {
	var list struct{ Plugins []json.RawMessage }
	if json.Unmarshal(config, &list) == nil && len(list.Plugins) > 0 {
		config = list.Plugins[0]
	}
	kind := pluginType(config)
	return (kind == "multus" || kind == "multus-shim") && bytes.Contains(config, []byte(owned.Network))
}
