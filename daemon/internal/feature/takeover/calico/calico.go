// Package calico describes Calico to the takeover: with the Kubernetes datastore, its own allocator, and VXLAN.
package calico

import (
	"cmp"
	"crypto/sha1"
	"encoding/json"
	"fmt"
	"net/netip"

	objects "github.com/podway/podway/daemon/internal/model/calico"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/netconf"
)

// PeerUnreachable is the problem of a node that Calico reaches without VXLAN.
const PeerUnreachable problem.Kind = "CalicoPeerUnreachable"

// The protocols with which Felix and BIRD mark their routes.
const felixProtocol, birdProtocol = 80, 12

// Driver is Calico.
var Driver = &foreign.Driver{
	Name: "calico", Title: "Calico", Daemon: "calico-node", OwnAllocator: true,
	IsDaemonSet: func(name string) bool { return name == "calico-node" },
	Operator: &foreign.Operator{
		Kind: "Installation", Path: objects.InstallationPath,
		Keys: []string{"spec", "calicoNodeDaemonSet"},
	},
	Review: objects.Review, PlanSwitch: objects.PlanSwitch,
	Health: foreign.Health{URL: "http://127.0.0.1:9099/liveness", Says: "FelixStartup"},
	Peering: foreign.Peering{
		Recognise: objects.Recognise, TunnelName: tunnelName, IsTunnel: isTunnel, Port: objects.Port,
		FiltersSenders: true, RouteProtocols: []int{felixProtocol, birdProtocol},
		Backends: "VXLAN", RetiredTunnel: "tunl0",
		OtherBackends: map[string]string{
			"wireguard.cali": "WireGuard", "wg-v6.cali": "WireGuard", "bpfin.cali": "eBPF", "bpfout.cali": "eBPF",
		},
		PeerUnreachable: PeerUnreachable,
	},
	Files: foreign.Files{Layout: Layout, ParseConflist: ConflistParser("calico-ipam", Layout)},
	Pods: foreign.Pods{
		Gateway: netip.MustParseAddr("169.254.1.1"), Metric: 1024, Veth: veth,
		ContainerAnnotation: "cni.projectcalico.org/containerID",
		Choices: []string{
			"cni.projectcalico.org/ipAddrs", "cni.projectcalico.org/ipAddrsNoIpam", "cni.projectcalico.org/floatingIPs",
			"cni.projectcalico.org/ipv4pools", "cni.projectcalico.org/ipv6pools",
		},
	},
	Rules: foreign.Rules{
		// Felix's policy and its masquerade are one set of rules.
		Policy: foreign.Leftovers{
			Chains: []string{"cali-"}, Comment: "cali:", Tables: []string{"calico", "calico-arp"},
			Sets: []string{"cali4", "cali6"},
		},
		Enforcing: "cali-to-wl-dispatch",
	},
}

// Layout is that of Calico's manifests and of its operator.
var Layout = foreign.Layout{Network: "k8s-pod-network", LinkPrefix: "cali", IPAMDir: "/var/lib/cni/networks"}

func tunnelName(_ int, v6 bool) string {
	if v6 {
		return "vxlan-v6.calico"
	}
	return "vxlan.calico"
}

func isTunnel(name string) bool { return name == tunnelName(0, false) || name == tunnelName(0, true) }

func veth(pod netconf.Pod) string {
	const digits = 11
	return Layout.LinkPrefix + fmt.Sprintf("%x", sha1.Sum([]byte(pod.Namespace+"."+pod.Name)))[:digits]
}

// ConflistParser reads the configs of Calico's plugin, and accepts those with one allocator.
func ConflistParser(allocator string, usual foreign.Layout) func(string, []byte) (foreign.Conflist, bool) {
	return func(_ string, data []byte) (foreign.Conflist, bool) {
		var list struct {
			Name    string
			Plugins []struct {
				Type          string
				EtcdEndpoints string `json:"etcd_endpoints"`
				IPAM          struct{ Type, DataDir string }
			}
		}
		if json.Unmarshal(data, &list) != nil || len(list.Plugins) == 0 || list.Plugins[0].Type != "calico" {
			return foreign.Conflist{}, false
		}
		plugin, c := list.Plugins[0], foreign.Conflist{Layout: usual}
		c.Network, c.IPAMDir = cmp.Or(list.Name, usual.Network), cmp.Or(plugin.IPAM.DataDir, usual.IPAMDir)
		switch {
		case plugin.EtcdEndpoints != "":
			c.Obstacle = "has Calico keep its state in etcd, which Podway does not read"
		case plugin.IPAM.Type != allocator:
			c.Obstacle = fmt.Sprintf("takes addresses from %.40q, and not from %s", plugin.IPAM.Type, allocator)
		}
		return c, true
	}
}
