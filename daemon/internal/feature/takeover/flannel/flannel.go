// Package flannel describes flannel to the takeover: the one of its own manifest and chart, and the one inside k3s.
package flannel

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/report/problem"
)

// PeerUnreachable is the problem of a node whose back end Podway cannot speak.
const PeerUnreachable problem.Kind = "FlannelPeerUnreachable"

// Driver is flannel.
var Driver = &foreign.Driver{
	Name: "flannel", Title: "flannel", Daemon: "flanneld", Overlaps: true,
	IsDaemonSet: func(name string) bool { return strings.Contains(name, "flannel") },
	Peering: foreign.Peering{
		Recognise: recognise, Annotations: annotations, ReadSettings: readSettings,
		TunnelName: tunnelName, IsTunnel: func(name string) bool { return strings.HasPrefix(name, "flannel") },
		Port:     8472, // the kernel's default, which flannel leaves as it is
		Backends: "vxlan and host-gw",
		OtherBackends: map[string]string{
			"flannel-wg": "wireguard", "flannel-wg-v6": "wireguard", "flannel0": "udp", "flannel.ipip": "ipip",
		},
		PeerUnreachable: PeerUnreachable,
	},
	Files: foreign.Files{
		Layout: usualLayout, ConfDirs: []string{k3sConfDir}, Examine: examineK3s,
		ParseConflist: parseConflist, ParseSubnet: parseSubnet, FormatSubnet: formatSubnet, Delegate: delegate,
	},
	Rules: foreign.Rules{
		// Early releases have no chains of their own. The tables are those of EnableNFTables.
		Own: foreign.Leftovers{
			Chains: []string{"FLANNEL-"}, Comment: "flanneld ", Tables: []string{"flannel-ipv4", "flannel-ipv6"},
		},
		// The chains and sets are those of k3s's policy controller.
		// The table is that of the sidecar in flannel's chart.
		Policy: foreign.Leftovers{
			Chains: []string{"KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-"},
			Sets:   []string{"KUBE-SRC-", "KUBE-DST-", "inet6:KUBE-SRC-", "inet6:KUBE-DST-"},
			Tables: []string{"kube-network-policies"},
		},
		PolicyQueue:  100,
		ForwardChain: "FLANNEL-FWD", MasqueradeTable: "flannel-ipv",
	},
}

func tunnelName(vni int, v6 bool) string {
	if v6 {
		return fmt.Sprint("flannel-v6.", vni)
	}
	return fmt.Sprint("flannel.", vni)
}

// readSettings finds none on k3s, which has no ConfigMap.
func readSettings(ctx context.Context, get foreign.Getter) cluster.ForeignSettings {
	return ReadConfigMap(ctx, get,
		"kube-flannel/configmaps/kube-flannel-cfg", "kube-system/configmaps/kube-flannel-cfg")
}

// ReadConfigMap returns the settings in the first of some ConfigMaps that has a net-conf.json.
func ReadConfigMap(ctx context.Context, get foreign.Getter, paths ...string) cluster.ForeignSettings {
	for _, path := range paths {
		var configMap struct{ Data map[string]string }
		var conf struct {
			Network, IPv6Network string
			Backend              struct {
				Port          uint16
				DirectRouting bool
			}
		}
		data, _ := get(ctx, "/api/v1/namespaces/"+path)
		if json.Unmarshal(data, &configMap) != nil ||
			json.Unmarshal([]byte(configMap.Data["net-conf.json"]), &conf) != nil {
			continue
		}
		return cluster.ForeignSettings{
			Networks: prefixes(conf.Network, conf.IPv6Network), Port: conf.Backend.Port,
			DirectRouting: conf.Backend.DirectRouting, Masquerade: true,
		}
	}
	return cluster.ForeignSettings{}
}
