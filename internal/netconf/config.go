package netconf

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/ipam"
)

const (
	defaultMTU = 1500
	// MinMTUv6 is the least MTU of a link that carries IPv6.
	MinMTUv6 = 1280
)

// Config is everything that ADD needs from a Document.
type Config struct {
	MTU int
	// Pools and Routes are empty when IPAM is delegated.
	Pools  []ipam.Pool
	Routes []Route
	// Compact is ipam.Request.Compact.
	Compact bool

	ServiceCIDRs []netip.Prefix
	ClusterCIDRs []netip.Prefix
	DNS          types.DNS

	// Want lists the requested addresses.
	Want      []netip.Addr
	HostPorts []HostPort
	Bandwidth Bandwidth
	// FastPathConflist is as in the node's state.
	FastPathConflist string
	// NeedsDaemon says that ADD must fail without the node's state.
	NeedsDaemon bool
}

// Config checks the whole document. A node's state, if given, replaces the
// ranges, the MTU and the service and cluster CIDRs.
func (d *Document) Config(node *nodestate.State, args Args) (*Config, error) {
	var err error
	root := value{raw: d.root, err: &err}
	c := &Config{
		MTU:          int(root.key("mtu").number(0, 65535)),
		ServiceCIDRs: root.key("serviceCIDRs").prefixes(),
		ClusterCIDRs: root.key("clusterCIDRs").prefixes(),
		DNS:          parseDNS(root.key("dns")),
		Want:         parseWanted(root, args),
		HostPorts:    parseHostPorts(root.key("runtimeConfig").key("portMappings")),
		Bandwidth:    parseBandwidth(root.key("runtimeConfig").key("bandwidth")),
		NeedsDaemon:  root.key("needsDaemon").boolean(),
	}
	if node != nil {
		c.FastPathConflist = node.FastPathConflist
		c.ServiceCIDRs, c.ClusterCIDRs = node.ServiceCIDRs, node.ClusterCIDRs
		if node.MTU != 0 {
			c.MTU = node.MTU
		}
	}
	if c.MTU == 0 {
		c.MTU = defaultMTU
	}
	if c.MTU < 68 {
		root.key("mtu").failf("it must be at least 68")
	}
	if !d.Delegates() {
		c.Routes = parseRoutes(root.key("ipam").key("routes"))
		if node != nil && len(node.Ranges) > 0 {
			c.Pools, c.Compact = PoolsOf(node.OpenRanges(), node.Usable), true
		} else {
			c.Pools = parsePools(root.key("ipam"))
		}
	}
	if c.MTU < MinMTUv6 && slices.ContainsFunc(slices.Concat(c.Pools...), func(r ipam.Range) bool {
		return r.Subnet.Addr().Is6()
	}) {
		root.key("mtu").failf("IPv6 needs at least %d", MinMTUv6)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// PoolsOf puts a node's ranges into one pool for each family, so that a pod gets one address of each.
func PoolsOf(ranges []netip.Prefix, usable nodestate.Usable) (pools []ipam.Pool) {
	for _, subnet := range ranges {
		sameFamily := func(p ipam.Pool) bool { return p[0].Subnet.Addr().Is6() == subnet.Addr().Is6() }
		for _, r := range usable.Of(subnet) {
			i := slices.IndexFunc(pools, sameFamily)
			if i < 0 {
				pools = append(pools, ipam.Pool{r})
			} else {
				pools[i] = append(pools[i], r)
			}
		}
	}
	return pools
}

// CheckOverlap fails if a pool's subnet, or one of the others, overlaps a service range.
func (c *Config) CheckOverlap(others ...netip.Prefix) error {
	for _, r := range slices.Concat(c.Pools...) {
		others = append(others, r.Subnet)
	}
	for _, subnet := range others {
		if i := slices.IndexFunc(c.ServiceCIDRs, subnet.Overlaps); i >= 0 {
			return types.NewError(types.ErrInvalidNetworkConfig, fmt.Sprintf(
				"pod range %s overlaps service range %s: new pods are refused; choose a range outside %[2]s",
				subnet, c.ServiceCIDRs[i]), "")
		}
	}
	return nil
}

func parseDNS(v value) types.DNS {
	return types.DNS{
		Nameservers: v.key("nameservers").texts(),
		Domain:      v.key("domain").text(),
		Search:      v.key("search").texts(),
		Options:     v.key("options").texts(),
	}
}
