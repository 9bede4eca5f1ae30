package calico

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
)

// Pool is an IPPool.
type Pool struct {
	Metadata Metadata `json:"metadata"`
	Spec     PoolSpec `json:"spec"`
}

// PoolSpec has the fields that matter to a takeover.
type PoolSpec struct {
	CIDR        netip.Prefix `json:"cidr"`
	BlockSize   int          `json:"blockSize,omitempty"`
	VXLANMode   string       `json:"vxlanMode,omitempty"`
	IPIPMode    string       `json:"ipipMode,omitempty"`
	NATOutgoing bool         `json:"natOutgoing,omitempty"`
	// Disabled keeps Calico from issuing addresses. It still routes the pool's blocks.
	Disabled     bool     `json:"disabled,omitempty"`
	NodeSelector string   `json:"nodeSelector,omitempty"`
	AllowedUses  []string `json:"allowedUses,omitempty"`
}

// ListPools returns the pools that may hold pods.
func ListPools(ctx context.Context, get foreign.Getter) ([]Pool, error) {
	pools, err := list[Pool](ctx, get, API+"ippools")
	return slices.DeleteFunc(pools, func(p Pool) bool {
		return slices.Equal(p.Spec.AllowedUses, []string{"LoadBalancer"})
	}), err
}

// IsPodways reports whether the controller made the pool.
func (p Pool) IsPodways() bool { return p.Metadata.Labels[ManagedBy] == MadeByPodway }

func (s PoolSpec) usesVXLAN() bool {
	return s.VXLANMode == modeAlways || s.VXLANMode == modeCrossSubnet
}

// blockBits is the prefix length of the pool's blocks.
func (s PoolSpec) blockBits() int { return cmp.Or(s.BlockSize, s.CIDR.Addr().BitLen()-6) }

// modelPool returns the first of Calico's own pools of a family that uses VXLAN.
func modelPool(pools []Pool, v6 bool) (Pool, bool) {
	for _, p := range pools {
		if !p.IsPodways() && p.Spec.usesVXLAN() && p.Spec.CIDR.Addr().Is6() == v6 {
			return p, true
		}
	}
	return Pool{}, false
}

func settingsOf(pools []Pool) (s cluster.ForeignSettings) {
	for _, p := range pools {
		if !p.IsPodways() && p.Spec.usesVXLAN() {
			s.Networks = append(s.Networks, p.Spec.CIDR)
			s.DirectRouting, s.Masquerade = p.Spec.VXLANMode == modeCrossSubnet, p.Spec.NATOutgoing
		}
	}
	return s
}

// ObjectName is the name that Calico gives the block of a range.
func ObjectName(r netip.Prefix) string {
	return strings.NewReplacer(".", "-", ":", "-", "/", "-").Replace(r.String())
}

// MissingPools returns a pool for each podCIDR of a Podway node that lies outside all pools. Without one, Calico's
// nodes would not route to it, and would masquerade what their pods send there.
func MissingPools(nodes []*cluster.Node, pools []Pool) (missing []Pool) {
	for _, n := range nodes {
		for _, r := range n.Ranges {
			model, found := modelPool(pools, r.Addr().Is6())
			overlaps := func(p Pool) bool { return p.Spec.CIDR.Overlaps(r) }
			if !n.Announced || !found || slices.ContainsFunc(pools, overlaps) {
				continue
			}
			missing = append(missing, Pool{
				Metadata{Name: "podway-" + ObjectName(r), Labels: map[string]string{ManagedBy: MadeByPodway}},
				PoolSpec{
					CIDR: r, BlockSize: max(PoolSpec{CIDR: r}.blockBits(), r.Bits()), Disabled: true,
					VXLANMode: model.Spec.VXLANMode, IPIPMode: modeNever, NATOutgoing: model.Spec.NATOutgoing,
					NodeSelector: "all()",
				},
			})
		}
	}
	return missing
}

// SparePools returns the pools of Podway's that no block and no Podway node needs any more.
func SparePools(nodes []*cluster.Node, pools []Pool, blocks []*Block) []Pool {
	return slices.DeleteFunc(slices.Clone(pools), func(p Pool) bool {
		hasBlock := func(b *Block) bool { return b.CIDR.Overlaps(p.Spec.CIDR) }
		needs := func(n *cluster.Node) bool { return n.Announced && slices.Contains(n.Ranges, p.Spec.CIDR) }
		return !p.IsPodways() || slices.ContainsFunc(blocks, hasBlock) || slices.ContainsFunc(nodes, needs)
	})
}
