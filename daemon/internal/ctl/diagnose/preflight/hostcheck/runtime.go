package hostcheck

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/podway/podway/internal/owned"
)

// runtime is where a container runtime looks for CNI configs and plugins.
type runtime struct {
	name    string
	confDir string
	binDirs []string
	// withoutCRI says that containerd does not serve the kubelet.
	withoutCRI bool
}

// runtimeConfig is what matters in the config files of containerd, versions 1 to 3, and of CRI-O.
type runtimeConfig struct {
	Imports         []string `toml:"imports"`
	DisabledPlugins []string `toml:"disabled_plugins"`
	Plugins         map[string]struct {
		CNI struct {
			ConfDir string   `toml:"conf_dir"`
			BinDir  string   `toml:"bin_dir"`
			BinDirs []string `toml:"bin_dirs"`
		} `toml:"cni"`
	} `toml:"plugins"`
	CRIO struct {
		Network struct {
			NetworkDir string   `toml:"network_dir"`
			PluginDirs []string `toml:"plugin_dirs"`
		} `toml:"network"`
	} `toml:"crio"`
}

// criPlugins are the names of containerd's section for the kubelet, in its three versions.
var criPlugins = []string{"cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"}

// These are written at each start.
const (
	k3sConfig  = "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"
	rke2Config = "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"
)

// knownRuntimes ends with containerd, which is often installed beside the runtime that the kubelet uses.
var knownRuntimes = []struct {
	name string
	// sign exists where the runtime does.
	sign    string
	configs []string
}{
	{"k3s", k3sConfig, []string{k3sConfig}},
	{"RKE2", rke2Config, []string{rke2Config}},
	{"CRI-O", "/etc/crio", []string{"/etc/crio/crio.conf", "/etc/crio/crio.conf.d/*"}},
	{"containerd", "/etc/containerd", []string{"/etc/containerd/config.toml"}},
	{"containerd", "/run/containerd", nil},
}

func (h Host) runtime() []Result {
	for _, known := range knownRuntimes {
		if !h.exists(known.sign) {
			continue
		}
		r := runtime{name: known.name, confDir: owned.CNIConfDir, binDirs: []string{owned.CNIBinDir}}
		if err := h.readConfigs(&r, h.glob(known.configs...)); err != nil {
			return []Result{{"Runtime", Warning, err.Error(), "The runtime's CNI folders were not checked."}}
		}
		return h.judgeRuntime(r)
	}
	return []Result{{"Runtime", Warning, "neither containerd nor CRI-O was found",
		"Install the runtime first, or see that it uses " + h.CNIConfDir + " and " + h.CNIBinDir + "."}}
}

// readConfigs reads the files in turn, and then those that they import. A later setting wins.
func (h Host) readConfigs(r *runtime, files []string) error {
	for i := 0; i < len(files); i++ {
		text, err := h.read(files[i])
		if err != nil {
			return err
		}
		var config runtimeConfig
		if err := toml.Unmarshal([]byte(text), &config); err != nil {
			return fmt.Errorf("reading %s: %w", files[i], err)
		}
		r.apply(config)
		for _, pattern := range config.Imports {
			if !path.IsAbs(pattern) {
				pattern = path.Join(path.Dir(files[i]), pattern)
			}
			for _, imported := range h.glob(pattern) {
				if !slices.Contains(files, imported) {
					files = append(files, imported)
				}
			}
		}
	}
	return nil
}

func (r *runtime) apply(config runtimeConfig) {
	r.set(config.CRIO.Network.NetworkDir, config.CRIO.Network.PluginDirs)
	for _, name := range criPlugins {
		cni := config.Plugins[name].CNI
		if cni.BinDir != "" {
			cni.BinDirs = []string{cni.BinDir}
		}
		r.set(cni.ConfDir, cni.BinDirs)
		r.withoutCRI = r.withoutCRI || slices.Contains(config.DisabledPlugins, name)
	}
}

func (r *runtime) set(confDir string, binDirs []string) {
	r.confDir = path.Clean(cmp.Or(confDir, r.confDir))
	if len(binDirs) > 0 {
		r.binDirs = nil
	}
	for _, dir := range binDirs {
		r.binDirs = append(r.binDirs, path.Clean(dir))
	}
}

func (h Host) judgeRuntime(r runtime) (results []Result) {
	if r.withoutCRI {
		results = append(results, Result{"Runtime", Problem, "containerd's CRI plugin is disabled",
			"Remove it from disabled_plugins in containerd's config, unless the kubelet uses cri-dockerd."})
	}
	conf := Result{"CNI config folder", OK, r.name + " reads " + r.confDir, ""}
	if r.confDir != h.CNIConfDir {
		conf.Verdict = Problem
		conf.Remedy = fmt.Sprintf("Podway would write to %s. Set the chart's value cni.confDir to %s.",
			h.CNIConfDir, r.confDir)
	}
	bin := Result{"CNI plugin folder", OK, r.name + " searches " + strings.Join(r.binDirs, ", "), ""}
	if !slices.Contains(r.binDirs, h.CNIBinDir) {
		bin.Verdict = Problem
		bin.Remedy = fmt.Sprintf("Podway would install into %s. Set the chart's value cni.binDir to %s.",
			h.CNIBinDir, r.binDirs[0])
	}
	return append(results, conf, bin)
}
