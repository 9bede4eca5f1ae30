package calico

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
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
	// Fault is set for a pool that Calico's own checks would refuse. No block is made in it.
	Fault error `json:"-"`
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

// ParsePool reads the spec of an IPPool. It returns nil for a pool that holds no pods.
func ParsePool(metadata Metadata, spec []byte) *Pool {
	p := &Pool{Metadata: metadata}
	p.Fault = cmp.Or(json.Unmarshal(spec, &p.Spec), checkRange(p.Spec.CIDR))
	bits, most := p.Spec.blockBits(), p.Spec.CIDR.Addr().BitLen()
	if p.Fault == nil && (bits < max(most-mostBlockBits, p.Spec.CIDR.Bits()) || bits > most) {
		p.Fault = fmt.Errorf("the blockSize %d does not fit %s", bits, p.Spec.CIDR)
	}
	if slices.Equal(p.Spec.AllowedUses, []string{"LoadBalancer"}) {
		return nil
	}
	return p
}

// ListPools returns the pools that may hold pods.
func ListPools(ctx context.Context, get foreign.Getter) (pools []Pool, err error) {
	objects, err := list(ctx, get, API+"ippools")
	for _, o := range objects {
		if p := ParsePool(o.Metadata, o.Spec); p != nil {
			pools = append(pools, *p)
		}
	}
	return pools, err
}

// IsPodways reports whether the controller made the pool.
func (p Pool) IsPodways() bool { return p.Metadata.Labels[ManagedBy] == MadeByPodway }

func (s PoolSpec) usesVXLAN() bool {
	return s.VXLANMode == modeAlways || s.VXLANMode == modeCrossSubnet
}

// blockBits is the prefix length of the pool's blocks.
func (s PoolSpec) blockBits() int { return cmp.Or(s.BlockSize, s.CIDR.Addr().BitLen()-6) }

// isRouted reports whether the pool is a sound one of Calico's own, with VXLAN.
func (p Pool) isRouted() bool { return p.Fault == nil && !p.IsPodways() && p.Spec.usesVXLAN() }

// modelPool returns the first of Calico's own pools of a family that uses VXLAN.
func modelPool(pools []Pool, v6 bool) (Pool, bool) {
	for _, p := range pools {
		if p.isRouted() && p.Spec.CIDR.Addr().Is6() == v6 {
			return p, true
		}
	}
	return Pool{}, false
}

func settingsOf(pools []Pool) (s cluster.ForeignSettings) {
	for _, p := range pools {
		if p.isRouted() {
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
				Metadata: Metadata{Name: "podway-" + ObjectName(r), Labels: map[string]string{ManagedBy: MadeByPodway}},
				Spec: PoolSpec{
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
	needed := map[netip.Prefix]bool{}
	for _, n := range nodes {
		for _, r := range n.Ranges {
			needed[r] = needed[r] || n.Announced
		}
	}
	return slices.DeleteFunc(slices.Clone(pools), func(p Pool) bool {
		hasBlock := func(b *Block) bool { return b.CIDR.Overlaps(p.Spec.CIDR) }
		return !p.IsPodways() || needed[p.Spec.CIDR] || slices.ContainsFunc(blocks, hasBlock)
	})
}
