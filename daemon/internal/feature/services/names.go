package services

import (
	"fmt"
	"math/bits"
	"net/netip"

	"github.com/google/nftables"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/internal/kernel/nft"
)

type types = []nftables.SetDatatype

// The sets of each family.
const (
	podsSet       = "pods"
	ownPodsSet    = "own-pods"
	nodesSet      = "nodes"
	unusedSet     = "service-ranges"
	clusterIPsSet = "cluster-ips"
	otherProxySet = "other-proxy"
	guardsMap     = "source-ranges"
	hairpinSet    = "hairpin"
)

// The sets of each place.
const (
	externalSet = "external-ports"
	localSet    = "local-ports"
)

// The sets of each pool, beside those of its sizes.
const (
	endpointsMap = "endpoints"
	choicesMap   = "choices"
	affinityMap  = "affinity"
	elsewhereSet = "only-elsewhere"
)

// listPrefix starts the name of the map that holds a model.List.
const listPrefix = "list-"

func choiceChain(c *model.Choice) string   { return "choice-" + c.ID }
func rememberChain(c *model.Choice) string { return "remember-" + c.ID }

// A place is the frontends whose keys have one shape.
type place struct {
	nft.Family
	nodePort bool
}

func placeOf(f model.Frontend) place { return place{nft.FamilyOf(f.Addr), f.IsNodePort()} }

func (p place) name(of string) string {
	if p.nodePort {
		return of + p.String() + "-node"
	}
	return of + p.String()
}

func (p place) keyType() types {
	if p.nodePort {
		return types{nftables.TypeInetProto, nftables.TypeInetService}
	}
	return types{p.AddrType(), nftables.TypeInetProto, nftables.TypeInetService}
}

// field loads what key encodes.
func (p place) field(more ...nft.Field) nft.Field {
	fields := append([]nft.Field{p.Dest(), nft.L4Proto, nft.DestPort}, more...)
	if p.nodePort {
		fields = fields[1:]
	}
	return nft.Fields(fields...)
}

func key(f model.Frontend) string {
	if f.IsNodePort() {
		return nft.Concat(nft.Proto(uint8(f.Protocol)), nft.Port(f.Port))
	}
	return nft.Concat(nft.Addr(f.Addr), nft.Proto(uint8(f.Protocol)), nft.Port(f.Port))
}

// A pool holds the endpoints of a place's frontends: for most clients, or for those from outside under Local.
type pool struct {
	place
	outside bool
}

func allPools() (pools []pool) {
	for _, f := range nft.Families {
		for _, nodePort := range []bool{false, true} {
			pools = append(pools, pool{place{f, nodePort}, false}, pool{place{f, nodePort}, true})
		}
	}
	return pools
}

// target is a route's endpoints in one pool.
type target struct {
	pool
	endpoints []netip.AddrPort
	// choice may be nil.
	choice *model.Choice
}

func targetsOf(r *model.Route) []target {
	targets := []target{{pool{placeOf(r.Frontend), false}, r.Endpoints, r.Choice}}
	if r.SplitsClients() {
		targets = append(targets, target{pool{placeOf(r.Frontend), true}, r.Outside, r.OutsideChoice})
	}
	return targets
}

func (p pool) name(of string) string {
	if p.outside {
		return p.place.name(of) + "-outside"
	}
	return p.place.name(of)
}

// sizeOf rounds a number of endpoints up to a power of two. Frontends of one size share a chain.
func sizeOf(endpoints int) uint32 { return 1 << bits.Len(uint(max(endpoints, 1)-1)) }

func (p pool) sizeSet(size uint32) string   { return fmt.Sprintf("%s-%d", p.name("size"), size) }
func (p pool) pickChain(size uint32) string { return fmt.Sprintf("%s-%d", p.name("pick"), size) }
