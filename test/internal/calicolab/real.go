package calicolab

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Real is a folder with Calico's own calico-node, calico and calico-ipam, and its definitions in crds/.
// If it is set, those run in place of the stand-in.
var Real = os.Getenv("PODWAY_LAB_CALICO")

// confine gives calico-node nothing of the machine's to write to: a /proc/sys that is read-only but for the
// namespace's own settings, a /sys with no cgroups, and empty folders. Its PATH has no modprobe.
const confine = `mount --bind /proc/sys/net /proc/sys/net
	mount --rbind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys
	mount -t sysfs -o ro sysfs /sys; mount -t tmpfs tmpfs /sys/fs
	mkdir -p /run/calico; for dir in /var/lib /var/log /run/calico; do mount -t tmpfs tmpfs $dir; done
	mkdir -p /var/lib/calico /var/lib/bin /sys/fs/bpf; mount -t bpf bpf /sys/fs/bpf
	ln -s /usr/sbin/ip*tables* /usr/sbin/ipset /usr/sbin/nft /usr/sbin/conntrack /usr/sbin/ip /var/lib/bin
	PATH=/var/lib/bin
	"$0" -startup
	[ "$CALICO_NETWORKING_BACKEND" = none ] || "$0" -allocate-tunnel-addrs -allocate-tunnel-addrs-run-once
	exec "$0" -felix`

// confinedFelix keeps Felix from reporting its use, from asking a cloud, and from touching the machine's cgroups.
var confinedFelix = map[string]string{
	"FELIX_USAGEREPORTINGENABLED": "false", "FELIX_METADATAADDR": "none", "FELIX_XDPENABLED": "false",
	"FELIX_BPFCONNECTTIMELOADBALANCING": "Disabled", "FELIX_LOGFILEPATH": "none", "FELIX_LOGSEVERITYSYS": "none",
	"FELIX_DEFAULTENDPOINTTOHOSTACTION": "ACCEPT",
	"FELIX_DebugSkipCTLBCleanup":        "true", // a Felix that was built without cgo would crash there
}

// Command returns calico-node as its pod would run it.
func (f *Felix) Command(kubeconfig string) *exec.Cmd {
	cmd := exec.Command("unshare", "--mount", "sh", "-ec", confine, filepath.Join(Real, "calico-node"))
	cmd.Env = []string{
		"PATH=/usr/sbin:/usr/bin", "DATASTORE_TYPE=kubernetes", "KUBECONFIG=" + kubeconfig, "NODENAME=" + f.Host.Name,
		"FELIX_FELIXHOSTNAME=" + f.Host.Name, "NO_DEFAULT_POOLS=true",
		"FELIX_LOGSEVERITYSCREEN=Warning", "FELIX_VXLANMTU=1400", "FELIX_VXLANMTUV6=1400",
		"FELIX_NFTABLESMODE=" + cmp.Or(os.Getenv("FELIX_NFTABLESMODE"), "Disabled"),
		fmt.Sprint("FELIX_IPV6SUPPORT=", len(f.Addrs) > 1),
	}
	for name, value := range confinedFelix {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if len(f.Tunnels) == 0 {
		cmd.Env = append(cmd.Env, "CALICO_NETWORKING_BACKEND=none", "USE_POD_CIDR=true", "IP=")
	} else {
		cmd.Env = append(cmd.Env, "CALICO_NETWORKING_BACKEND=vxlan")
	}
	return cmd
}

// Conflist returns Calico's config, or Canal's. The folder takes the place of /var/lib/cni.
func (f *Felix) Conflist(kubeconfig, stateDir string) string {
	allocator := fmt.Sprintf(`"type": "calico-ipam", "assign_ipv6": "%t"`, len(f.Addrs) > 1)
	if len(f.Tunnels) == 0 {
		allocator = `"type": "host-local", "ranges": [[{"subnet": "usePodCidr"}]]`
	}
	return fmt.Sprintf(`{"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [
		{"type": "calico", "datastore_type": "kubernetes", "nodename": %q, "nodename_file_optional": true, "mtu": 1400,
		 "log_level": "error", "ipam_lock_file": %q, "ipam": {%s, "dataDir": %q},
		 "policy": {"type": "k8s"}, "kubernetes": {"kubeconfig": %q}},
		{"type": "portmap", "backend": "iptables", "snat": true, "capabilities": {"portMappings": true}}]}`,
		f.Host.Name, filepath.Join(stateDir, "ipam.lock"), allocator, filepath.Join(stateDir, "networks"), kubeconfig)
}
