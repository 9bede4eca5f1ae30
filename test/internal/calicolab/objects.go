package calicolab

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/internal/ips"
)

// API is the path of Calico's objects.
const API = "/apis/crd.projectcalico.org/v1/"

// Definitions returns definitions of Calico's kinds that take any fields.
func Definitions() (manifest string) {
	for plural, kind := range map[string]string{
		"ippools": "IPPool", "ipamblocks": "IPAMBlock", "globalnetworkpolicies": "GlobalNetworkPolicy",
		"hostendpoints": "HostEndpoint", "networkpolicies": "NetworkPolicy",
	} {
		scope := "Cluster"
		if kind == "NetworkPolicy" {
			scope = "Namespaced"
		}
		manifest += fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
			metadata: {name: %[1]s.crd.projectcalico.org}, spec: {group: crd.projectcalico.org, scope: %[3]s,
			names: {plural: %[1]s, kind: %[2]s}, versions: [{name: v1, served: true, storage: true,
			schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
			plural, kind, scope)
		manifest += "\n---\n"
	}
	return strings.ReplaceAll(manifest, "\t", " ")
}

// Block is an IPAMBlock of 64 addresses.
type Block struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name            string `json:"name"`
		ResourceVersion string `json:"resourceVersion,omitempty"`
	} `json:"metadata"`
	Spec struct {
		CIDR           netip.Prefix `json:"cidr"`
		Affinity       string       `json:"affinity"`
		Allocations    []*int       `json:"allocations"`
		Unallocated    []int        `json:"unallocated"`
		Attributes     []Attribute  `json:"attributes"`
		StrictAffinity bool         `json:"strictAffinity"`
	} `json:"spec"`
}

// Attribute says who holds an address.
type Attribute struct {
	Handle string            `json:"handle_id,omitempty"`
	Owner  map[string]string `json:"secondary"`
}

// NewBlock returns the empty block around an address.
func NewBlock(addr netip.Addr, node string) (b Block) {
	b.APIVersion, b.Kind = "crd.projectcalico.org/v1", "IPAMBlock"
	b.Spec.CIDR, b.Spec.Affinity = netip.PrefixFrom(addr, addr.BitLen()-6).Masked(), "host:"+node
	b.Metadata.Name = strings.NewReplacer(".", "-", ":", "-", "/", "-").Replace(b.Spec.CIDR.String())
	b.Spec.Allocations = make([]*int, 64)
	for ordinal := range 64 {
		b.Spec.Unallocated = append(b.Spec.Unallocated, ordinal)
	}
	return b
}

// Allocate reports false if the address is taken.
func (b *Block) Allocate(addr netip.Addr, holder Attribute) bool {
	ordinal := int(addr.As16()[15] % 64)
	if b.Spec.Allocations[ordinal] != nil {
		return false
	}
	b.Spec.Allocations[ordinal], b.Spec.Attributes = new(len(b.Spec.Attributes)), append(b.Spec.Attributes, holder)
	b.Spec.Unallocated = slices.DeleteFunc(b.Spec.Unallocated, func(free int) bool { return free == ordinal })
	return true
}

// Holders returns who holds each address that is taken.
func (b *Block) Holders() map[netip.Addr]Attribute {
	holders, addr := map[netip.Addr]Attribute{}, b.Spec.CIDR.Addr()
	for _, index := range b.Spec.Allocations {
		if index != nil {
			holders[addr] = b.Spec.Attributes[*index]
		}
		addr = addr.Next()
	}
	return holders
}

// Routes names the node of the block, and of each address that another node has borrowed.
func (b *Block) Routes() map[netip.Prefix]string {
	host := strings.TrimPrefix(b.Spec.Affinity, "host:")
	routes := map[netip.Prefix]string{b.Spec.CIDR: host}
	for addr, holder := range b.Holders() {
		if holder.Owner["node"] != host {
			routes[ips.Single(addr)] = holder.Owner["node"]
		}
	}
	return routes
}
