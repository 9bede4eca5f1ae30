package calico

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
)

// Block is the spec of an IPAMBlock. Calico issues an address by writing its block, and the API server refuses a write
// that is based on an old version. So whoever writes an address there first has it.
type Block struct {
	CIDR netip.Prefix `json:"cidr"`
	// Affinity is "host:" and the node to which the block is routed, or empty.
	Affinity string `json:"affinity,omitempty"`
	// Allocations has, for each address, nil or an index into Attributes. Unallocated lists the others, next first.
	Allocations []*int      `json:"allocations"`
	Unallocated []int       `json:"unallocated"`
	Attributes  []Attribute `json:"attributes"`
	// SequenceNumber grows with each write.
	SequenceNumber uint64 `json:"sequenceNumber"`
	StrictAffinity bool   `json:"strictAffinity"`
	// Deleted says that Calico is removing the block.
	Deleted bool `json:"deleted"`

	// ResourceVersion is empty for a block that does not exist yet. IsPodways says that the controller made it.
	ResourceVersion string `json:"-"`
	IsPodways       bool   `json:"-"`
	// Fault is set for a block that Calico could not have written. Nothing else of it can be trusted.
	Fault error `json:"-"`

	// nodes are the block's own, and those that hold its addresses.
	nodes []string
}

// mostBlockBits is Calico's limit: a block has at most 4,096 addresses.
const mostBlockBits = 12

// ParseBlock reads the spec of an IPAMBlock.
func ParseBlock(metadata Metadata, spec []byte) *Block {
	b := &Block{ResourceVersion: metadata.ResourceVersion, IsPodways: metadata.Labels[ManagedBy] == MadeByPodway}
	b.Fault = cmp.Or(json.Unmarshal(spec, b), checkRange(b.CIDR))
	switch bits := b.CIDR.Addr().BitLen() - b.CIDR.Bits(); {
	case b.Fault != nil:
	case bits > mostBlockBits || len(b.Allocations) != 1<<bits:
		b.Fault = fmt.Errorf("it lists %d addresses for %s", len(b.Allocations), b.CIDR)
	case metadata.Name != ObjectName(b.CIDR):
		b.Fault = fmt.Errorf("its name does not fit %s", b.CIDR)
	}
	b.findNodes()
	return b
}

func checkRange(r netip.Prefix) error {
	if !r.IsValid() || r != r.Masked() || r.Addr().Is4In6() {
		return fmt.Errorf("its cidr %q is not a range of addresses", r)
	}
	return nil
}

func (b *Block) findNodes() {
	nodes := []string{b.host()}
	for _, holder := range b.Attributes {
		nodes = append(nodes, holder.node())
	}
	slices.Sort(nodes)
	b.nodes = slices.Clone(slices.Compact(nodes))
}

// Attribute says who holds some addresses of a block.
type Attribute struct {
	Handle    string            `json:"handle_id,omitempty"`
	Owner     map[string]string `json:"secondary,omitempty"`
	Alternate map[string]string `json:"alternateOwnerAttrs,omitempty"`
}

// grantType marks the addresses that are set aside for a Podway node. They have no handle, so Calico never frees them.
const grantType = "podway"

func grant(node string) Attribute {
	return Attribute{Owner: map[string]string{"node": node, "type": grantType}}
}

// tunnel is what calico-node would write, so that it keeps the address if the node ever runs it.
func tunnel(node string, v6 bool) Attribute {
	handle, kind := "vxlan-tunnel-addr-", "vxlanTunnelAddress"
	if v6 {
		handle, kind = "vxlan-v6-tunnel-addr-", "vxlanV6TunnelAddress"
	}
	return Attribute{Handle: handle + node, Owner: map[string]string{"node": node, "type": kind}}
}

func (a Attribute) node() string   { return a.Owner["node"] }
func (a Attribute) isGrant() bool  { return a.Owner["type"] == grantType }
func (a Attribute) isTunnel() bool { return strings.HasPrefix(a.Owner["type"], "vxlan") }

func newBlock(r netip.Prefix, node string) *Block {
	b := &Block{CIDR: r, Affinity: "host:" + node, IsPodways: true, Attributes: []Attribute{}}
	b.Allocations = make([]*int, 1<<(r.Addr().BitLen()-r.Bits()))
	for ordinal := range b.Allocations {
		b.Unallocated = append(b.Unallocated, ordinal)
	}
	return b
}

func (b *Block) host() string {
	host, _ := strings.CutPrefix(b.Affinity, "host:")
	return host
}

// slot is one address of a block. Its holder is nil while it is free.
type slot struct {
	ordinal int
	addr    netip.Addr
	holder  *Attribute
}

func (b *Block) slots() []slot {
	slots, addr := make([]slot, len(b.Allocations)), b.CIDR.Addr()
	for ordinal, index := range b.Allocations {
		slots[ordinal] = slot{ordinal: ordinal, addr: addr}
		if index != nil {
			slots[ordinal].holder = &Attribute{}
		}
		if index != nil && *index >= 0 && *index < len(b.Attributes) {
			slots[ordinal].holder = &b.Attributes[*index]
		}
		addr = addr.Next()
	}
	return slots
}

// IsEmpty reports whether no address of the block is held.
func (b *Block) IsEmpty() bool {
	return !slices.ContainsFunc(b.Allocations, func(index *int) bool { return index != nil })
}

// with returns a copy in which some addresses have other holders, or with nil none.
func (b *Block) with(changes map[int]*Attribute) *Block {
	next := *b
	next.SequenceNumber++
	next.Allocations, next.Attributes = make([]*int, len(b.Allocations)), []Attribute{}
	next.Unallocated = slices.DeleteFunc(append([]int{}, b.Unallocated...), func(ordinal int) bool {
		return changes[ordinal] != nil
	})
	for _, s := range b.slots() {
		holder, changed := changes[s.ordinal]
		if !changed {
			holder = s.holder
		}
		if holder == nil && changed {
			next.Unallocated = append(next.Unallocated, s.ordinal)
		}
		if holder == nil {
			continue
		}
		index := slices.IndexFunc(next.Attributes, func(a Attribute) bool { return reflect.DeepEqual(a, *holder) })
		if index < 0 {
			index, next.Attributes = len(next.Attributes), append(next.Attributes, *holder)
		}
		next.Allocations[s.ordinal] = &index
	}
	next.findNodes()
	return &next
}
