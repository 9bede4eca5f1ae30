package services

import (
	"net/netip"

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
func readSlots() (map[model.Frontend]model.Slots, error) {
	reader, err := nft.OpenReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	all := map[model.Frontend]model.Slots{}
	for _, p := range allPools() {
		elements, err := reader.Elements(nft.Inet(owned.ServicesTable), p.name(endpointsMap))
		if err != nil {
			return nil, err
		}
		for _, e := range elements {
			frontend, slot, endpoint, ok := p.decode(e.Element)
			if !ok {
				continue
			}
			slots := all[frontend]
			list := &slots.Endpoints
			if p.outside {
				list = &slots.Outside
			}
			*list = append(*list, make([]netip.AddrPort, max(0, slot+1-len(*list)))...)
			(*list)[slot] = endpoint
			all[frontend] = slots
		}
	}
	return all, nil
}

// decode reads an element of the pool's endpoints.
func (p pool) decode(e nft.Element) (f model.Frontend, slot int, endpoint netip.AddrPort, ok bool) {
	size := int(p.Dest().Size)
	k, v := nlsock.Attributes(e.Key), nlsock.Attributes(e.Value)
	if p.nodePort {
		k = append(make([]byte, size), k...)
	}
	if len(k) != size+12 || len(v) != size+4 {
		return f, 0, endpoint, false
	}
	f = model.Frontend{Addr: k[:size].Addr(), Protocol: model.Protocol(k[size]), Port: k[size+4:].BigUint16()}
	slot = int(k[size+8:].Uint32())
	return f, slot, netip.AddrPortFrom(v[:size].Addr(), v[size:].BigUint16()), slot < mostSlots
}
