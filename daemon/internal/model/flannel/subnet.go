package flannel

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/owned"
)

// Subnet is the file subnet.env, through which flanneld configures its plugin.
type Subnet struct {
	// Networks hold the pods of all nodes, and Ranges those of this one.
	Networks, Ranges []netip.Prefix
	MTU              int
	Masquerade       bool
}

// ParseSubnet leaves out what it cannot read.
func ParseSubnet(text string) (s Subnet) {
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

func (s Subnet) String() string {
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

// Delegate returns the config that the plugin flannel would hand to bridge. Its DEL frees nothing without one.
func (s Subnet) Delegate(l Layout) []byte {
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

// Gateway returns the bridge's address for a pod's, or the zero address if no range holds it.
func Gateway(ranges []netip.Prefix, pod netip.Addr) netip.Addr {
	for _, r := range ranges {
		if r.Overlaps(ips.Single(pod)) {
			return owned.NodeAddr(r)
		}
	}
	return netip.Addr{}
}

// ParseNetConf reads net-conf.json, which flannel's manifest keeps in a ConfigMap.
func ParseNetConf(text string) (cluster.FlannelSettings, error) {
	var conf struct {
		Network, IPv6Network string
		Backend              struct {
			Port          uint16
			DirectRouting bool
		}
	}
	if err := json.Unmarshal([]byte(text), &conf); err != nil {
		return cluster.FlannelSettings{}, fmt.Errorf("reading flannel's net-conf.json: %w", err)
	}
	return cluster.FlannelSettings{
		Networks: prefixes(conf.Network, conf.IPv6Network), Port: conf.Backend.Port,
		DirectRouting: conf.Backend.DirectRouting, Masquerade: true,
	}, nil
}
