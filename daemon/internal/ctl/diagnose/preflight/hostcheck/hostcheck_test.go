package hostcheck

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/podway/podway/internal/owned"
)

// files is a machine's, by path. An empty one is removed.
type files map[string]string

const (
	moduleList = "lib/modules/6.8.0-1/modules.dep"
	containerd = "etc/containerd/config.toml"
	networkd   = "run/systemd/netif/state"
	udpOn4789  = "  sl  local_address rem_address   st\n   7: 00000000:12B5 00000000:0000 07 00000000:00000000\n"
)

func modulesBut(missing string) (list string) {
	for _, m := range modules {
		if m.name != missing {
			list += "kernel/net/" + m.name + ".ko.zst:\n"
		}
	}
	return list
}

func check(changes files) []Result {
	all := files{
		"proc/sys/kernel/osrelease": "6.8.0-1\n", moduleList: modulesBut(""), "sys/kernel/btf/vmlinux": "x",
		"dev/net/tun": "x", containerd: "version = 2\n",
	}
	maps.Copy(all, changes)
	root := fstest.MapFS{}
	for name, text := range all {
		if text != "" {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
	}
	host := Host{root, owned.CNIConfDir, owned.CNIBinDir, 4789, 51871, 9762}
	return slices.DeleteFunc(host.Check(), func(r Result) bool { return r.Verdict == OK })
}

func TestFitHostsPass(t *testing.T) {
	for name, changes := range map[string]files{
		"plain":               nil,
		"Podway's own tunnel": {"proc/net/udp": udpOn4789, "sys/class/net/pw-vxlan/mtu": "1450"},
		"a loaded module":     {moduleList: modulesBut("vxlan"), "sys/module/vxlan/refcnt": "0"},
		"CRI-O with two folders": {
			"etc/crio/crio.conf": `crio.network.plugin_dirs = ["/usr/libexec/cni", "/opt/cni/bin/"]`,
		},
		"a config imports itself": {containerd: `imports = ["*.toml"]`},
		"networkd is told": {networkd: "x", "etc/systemd/networkd.conf": "[Network]\nManageForeignRoutes=yes\n",
			"etc/systemd/networkd.conf.d/a.conf": "ManageForeignRoutes = no\r\nManageForeignRoutingPolicyRules=false"},
		"NetworkManager is told": {"run/NetworkManager/x": "x",
			"etc/NetworkManager/conf.d/a.conf": "unmanaged-devices=interface-name:cali*;interface-name:pw*\n"},
	} {
		if results := check(changes); len(results) > 0 {
			t.Errorf("%s: got %v", name, results)
		}
	}
}

func TestEachLackIsNamed(t *testing.T) {
	for _, c := range []struct {
		changes files
		verdict Verdict
		words   string
	}{
		{files{"proc/sys/kernel/osrelease": "5.15.0", "lib/modules/5.15.0/modules.dep": modulesBut("")}, Warning,
			"6.1"},
		{files{moduleList: modulesBut("nf_conntrack")}, Problem, "CONFIG_NF_CONNTRACK"},
		{files{moduleList: modulesBut("vxlan")}, Warning, "same link"},
		{files{moduleList: modulesBut("nfnetlink_log")}, Warning, "podwayctl drops"},
		{files{moduleList: ""}, Warning, "modprobe"},
		{files{"sys/kernel/btf/vmlinux": ""}, Warning, "fast path"},
		{files{"dev/net/tun": ""}, Warning, "encryption.userspace"},
		{files{"proc/net/udp6": udpOn4789}, Problem, "vxlanPort"},
		{files{containerd: ""}, Warning, "neither containerd nor CRI-O"},
		{files{containerd: "", "var/lib/rancher/k3s/agent/etc/cni/net.d/10-podway.conflist": "x"}, Warning, "neither"},
		{files{containerd: "[plugins"}, Warning, containerd},
		{files{containerd: `disabled_plugins = ["cri"]`}, Problem, "disabled_plugins"},
		{files{containerd: "[plugins.\"io.containerd.grpc.v1.cri\".cni]\nbin_dir = \"/usr/lib/cni\""},
			Problem, "cni.binDir to /usr/lib/cni"},
		{files{containerd: `imports = ["conf.d/*.toml"]`,
			"etc/containerd/conf.d/a.toml": "[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dirs = ['/srv/cni']"},
			Problem, "cni.binDir to /srv/cni"},
		{files{"var/lib/rancher/k3s/agent/etc/containerd/config.toml": `plugins.cri.cni.conf_dir = "/k3s/net.d"`},
			Problem, "cni.confDir to /k3s/net.d"},
		{files{"etc/crio/crio.conf.d/10-net.conf": "[crio.network]\nplugin_dirs = [\"/usr/libexec/cni/\"]"},
			Problem, "cni.binDir to /usr/libexec/cni."},
		{files{
			networkd: "x", "etc/systemd/networkd.conf": "#ManageForeignRoutingPolicyRules=no\nManageForeignRoutes=no",
		},
			Warning, "ManageForeignRoutingPolicyRules=no"},
		{files{
			"run/NetworkManager/x": "x", "etc/NetworkManager/conf.d/a.conf": "unmanaged-devices=interface-name:cali*",
		},
			Warning, "interface-name:pw*"},
	} {
		results := check(c.changes)
		if len(results) != 1 || results[0].Verdict != c.verdict ||
			!strings.Contains(results[0].Found+results[0].Remedy, c.words) {
			t.Errorf("%v: got %v, want one %s with %q", c.changes, results, c.verdict, c.words)
		}
	}
}
