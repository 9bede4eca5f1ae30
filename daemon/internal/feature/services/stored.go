package services

import (
	"net"
	"net/netip"
	"strings"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// mostSlots bounds what a damaged element can make the daemon allocate.
const mostSlots = 1 << 16

// servedFamilies returns those in which the kernel's table has a Service. It has none if it cannot be read.
func servedFamilies() (families []nft.Family) {
	reader, err := nft.OpenReader()
	if err != nil {
		return nil
	}
	defer reader.Close()
	for _, f := range nft.Families {
		if addrs, _ := reader.Elements(nft.Inet(owned.ServicesTable), clusterIPsSet+f.String()); len(addrs) > 0 {
			families = append(families, f)
		}
	}
	return families
}

// readSlots returns the endpoints that an earlier daemon left in the kernel.
func readSlots() (model.Slots, error) {
	slots, table := model.NewSlots(), nft.Inet(owned.ServicesTable)
	reader, err := nft.OpenReader()
	if err != nil {
		return slots, err
	}
	defer reader.Close()
	for _, p := range allPools() {
		elements, err := reader.Elements(table, p.name(endpointsMap))
		if err != nil {
			return slots, err
		}
		byFrontend := slots.Endpoints
		if p.outside {
			byFrontend = slots.Outside
		}
		for _, e := range elements {
			if frontend, slot, ok := p.decodeKey(e.Key); ok {
				byFrontend[frontend] = putInSlot(byFrontend[frontend], slot, e.Value)
			}
		}
	}
	sets, err := reader.Sets(table)
	for _, set := range sets {
		id, isList := strings.CutPrefix(set.Name, listPrefix)
		if !isList {
			continue
		}
		elements, err := reader.Elements(table, set.Name)
		if err != nil {
			return slots, err
		}
		for _, e := range elements {
			slots.Lists[id] = putInSlot(slots.Lists[id], nlsock.Attributes(e.Key).Uint32(), e.Value)
		}
	}
	return slots, err
}

// putInSlot takes a value as encodeEndpoint gives it.
func putInSlot(slots []netip.AddrPort, slot uint32, value string) []netip.AddrPort {
	if slot >= mostSlots {
		return slots
	}
	const portSize = 4
	addr, port := nlsock.Attributes(value), uint16(0)
	if size := len(addr) - portSize; size == net.IPv4len || size == net.IPv6len {
		addr, port = addr[:size], addr[size:].BigUint16()
	}
	slots = append(slots, make([]netip.AddrPort, max(0, int(slot)+1-len(slots)))...)
	slots[slot] = netip.AddrPortFrom(addr.Addr(), port)
	return slots
}

// decodeKey reads a key of the pool's endpoints.
func (p pool) decodeKey(key string) (f model.Frontend, slot uint32, ok bool) {
	size, k := int(p.Dest().Size), nlsock.Attributes(key)
	if p.nodePort {
		k = append(make([]byte, size), k...)
	}
	if len(k) != size+12 {
		return f, 0, false
	}
	f = model.Frontend{Addr: k[:size].Addr(), Protocol: model.Protocol(k[size]), Port: k[size+4:].BigUint16()}
	return f, k[size+8:].Uint32(), true
}
