package flannel

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/owned"
)

// usualLayout is that of flannel's own manifest, and of k3s.
var usualLayout = foreign.Layout{
	Network: "cbr0", Bridge: "cni0", IPAMDir: "/var/lib/cni/networks", DelegateDir: "/var/lib/cni/flannel",
	SubnetFile: "/run/flannel/subnet.env",
}

type plugin struct {
	Type, Bridge, DataDir, SubnetFile string
	IPAM                              struct{ DataDir string }
	Delegate                          struct{ Type, Bridge, Name string }
}

// parseConflist takes a list, or a single plugin. It also claims Canal's file, so as to refuse it.
func parseConflist(name string, data []byte) (foreign.Conflist, bool) {
	var list struct {
		plugin
		Name    string
		Plugins []plugin
	}
	if err := json.Unmarshal(data, &list); err != nil {
		return foreign.Conflist{}, false
	}
	first, usual := append(list.Plugins, list.plugin)[0], usualLayout
	c := foreign.Conflist{Layout: foreign.Layout{
		Network: cmp.Or(list.Name, usual.Network), Bridge: cmp.Or(first.Delegate.Bridge, first.Bridge, usual.Bridge),
		IPAMDir: cmp.Or(first.IPAM.DataDir, usual.IPAMDir), DelegateDir: cmp.Or(first.DataDir, usual.DelegateDir),
		SubnetFile: cmp.Or(first.SubnetFile, usual.SubnetFile),
	}}
	attaches := first.Type
	if first.Type == "flannel" {
		attaches = cmp.Or(first.Delegate.Type, "bridge")
	}
	if attaches != "bridge" {
		c.Obstacle = fmt.Sprintf("attaches pods with the plugin %.40q, and not to flannel's bridge "+
			"(for Canal, take over canal)", attaches)
	}
	isNamedSo := first.Type != "" && (strings.Contains(name, "flannel") || strings.Contains(name, "canal"))
	return c, first.Type == "flannel" || first.Type == "bridge" && list.Name == usual.Network || isNamedSo
}

// parseSubnet reads subnet.env, and leaves out what it cannot understand.
func parseSubnet(text string) (s foreign.Subnet) {
	for line := range strings.Lines(text) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "FLANNEL_NETWORK", "FLANNEL_IPV6_NETWORK":
			s.Networks = append(s.Networks, prefixes(strings.Split(value, ",")...)...)
		case "FLANNEL_SUBNET", "FLANNEL_IPV6_SUBNET":
			s.Ranges = append(s.Ranges, prefixes(value)...)
		case "FLANNEL_MTU":
			s.MTU, _ = strconv.Atoi(value)
		case "FLANNEL_IPMASQ":
			s.Masquerade = value == "true"
		}
	}
	return s
}

func prefixes(texts ...string) (valid []netip.Prefix) {
	for _, text := range texts {
		if p, err := netip.ParsePrefix(text); err == nil {
			valid = append(valid, p.Masked())
		}
	}
	return valid
}

func formatSubnet(s foreign.Subnet) string {
	var text strings.Builder
	key := func(p netip.Prefix) string {
		if p.Addr().Is6() {
			return "FLANNEL_IPV6"
		}
		return "FLANNEL"
	}
	for _, network := range s.Networks {
		fmt.Fprintf(&text, "%s_NETWORK=%s\n", key(network), network)
	}
	for _, r := range s.Ranges {
		fmt.Fprintf(&text, "%s_SUBNET=%s/%d\n", key(r), owned.NodeAddr(r), r.Bits())
	}
	fmt.Fprintf(&text, "FLANNEL_MTU=%d\nFLANNEL_IPMASQ=%t\n", s.MTU, s.Masquerade)
	return text.String()
}

// delegate returns the config that the plugin flannel would hand to bridge. Its DEL frees nothing without one.
func delegate(s foreign.Subnet, l foreign.Layout) []byte {
	type subnet struct {
		Subnet netip.Prefix `json:"subnet"`
	}
	type ipam struct {
		Type    string     `json:"type"`
		DataDir string     `json:"dataDir"`
		Ranges  [][]subnet `json:"ranges"`
	}
	addresses := ipam{Type: "host-local", DataDir: l.IPAMDir}
	for _, r := range s.Ranges {
		addresses.Ranges = append(addresses.Ranges, []subnet{{r}})
	}
	data, _ := json.Marshal(struct {
		CNIVersion string `json:"cniVersion"`
		Name       string `json:"name"`
		Type       string `json:"type"`
		Bridge     string `json:"bridge"`
		IPAM       ipam   `json:"ipam"`
	}{"0.3.1", l.Network, "bridge", l.Bridge, addresses})
	return data
}

const (
	k3sConfDir = "/var/lib/rancher/k3s/agent/etc/cni/net.d"
	// k3s writes this file each time that it starts. It names k3sConfDir only while k3s runs flannel.
	k3sRuntimeConfig = "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"
)

// examineK3s finds a k3s that was not restarted. Its runtime would never see Podway's conflist.
func examineK3s(read func(path string) ([]byte, error)) error {
	config, _ := read(k3sRuntimeConfig) // most nodes have none
	if !bytes.Contains(config, []byte(k3sConfDir)) {
		return nil
	}
	return errors.New(`k3s still runs flannel here: set "flannel-backend: none" on the servers, ` +
		"and restart k3s or k3s-agent on this node")
}
