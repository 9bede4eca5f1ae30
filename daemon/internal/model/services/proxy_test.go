package services

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var here = Node{Name: "here", Zone: "east", Ranges: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/30")}}

func v4(a, b, c, d int) netip.Addr {
	return netip.AddrFrom4([4]byte{byte(a), byte(b), byte(c), byte(d)})
}

// randomService draws from few addresses, so that Services collide and endpoints repeat.
func randomService(r *rand.Rand, number int) *Service {
	coin := func() bool { return r.IntN(2) == 0 }
	s := &Service{
		Ref: Ref{"default", fmt.Sprint(number)}, Created: r.Int64N(3), OtherProxy: r.IntN(10) == 0,
		ClusterIPs: []netip.Addr{v4(10, 96, 0, number)}, ExternalLocal: coin(), InternalLocal: coin(),
		Ports:       []Port{{Name: "web", Protocol: TCP, Port: 80, NodePort: uint16(30000 + number)}},
		ExternalIPs: []netip.Addr{v4(192, 0, 2, r.IntN(4)), v4(10, 96, 0, r.IntN(20)), netip.IPv6Loopback()},
		Ingress:     []Ingress{{v4(192, 0, 2, r.IntN(4)), coin()}},
	}
	if r.IntN(3) == 0 {
		s.Affinity = time.Hour
	}
	if r.IntN(3) == 0 { // with so many frontends, it uses lists
		s.Ingress = append(s.Ingress, slices.Repeat([]Ingress{{v4(192, 0, 2, 9), true}}, mostPerPort)...)
	}
	hinted := coin()
	for range r.IntN(3) {
		slice := &Slice{
			Ports: []Port{{Name: "other", Protocol: TCP, Port: 1}, {Name: "web", Protocol: TCP, Port: 8080}},
		}
		for range r.IntN(6) {
			i := r.IntN(8)
			e := Endpoint{
				Addr: v4(10, 244, 0, i), Node: []string{"here", "there"}[i%2], Ready: coin(), Serving: coin(),
				Terminating: coin(),
			}
			if hinted {
				e.Hints = &Hints{Zones: []string{"east", "west"}[i/2%2:], Nodes: []string{e.Node}[i/7:]}
			}
			slice.Endpoints = append(slice.Endpoints, e)
		}
		s.Slices = append(s.Slices, slice)
	}
	return s
}

// naiveEndpoints is the first of the choices, in Kubernetes' order, that has any.
func naiveEndpoints(s *Service, local bool) string {
	var ready, draining, forNode, forZone []string
	nodeHints, zoneHints := !local, !local
	for _, slice := range s.Slices {
		for _, e := range slice.Endpoints {
			name := e.Addr.String() + ":8080"
			if local && e.Node != here.Name {
				continue
			}
			if e.Serving && e.Terminating {
				draining = append(draining, name)
			}
			if !e.Ready {
				continue
			}
			ready = append(ready, name)
			nodeHints = nodeHints && e.Hints != nil && len(e.Hints.Nodes) > 0
			zoneHints = zoneHints && e.Hints != nil
			if nodeHints && slices.Contains(e.Hints.Nodes, here.Name) {
				forNode = append(forNode, name)
			}
			if zoneHints && slices.Contains(e.Hints.Zones, here.Zone) {
				forZone = append(forZone, name)
			}
		}
	}
	chosen := draining
	switch {
	case nodeHints && forNode != nil:
		chosen = forNode
	case zoneHints && forZone != nil:
		chosen = forZone
	case ready != nil:
		chosen = ready
	}
	slices.Sort(chosen)
	return fmt.Sprint(slices.Compact(chosen))
}

// naive describes what the kernel should hold. Stronger claims are written later.
func naive(all map[Ref]*Service) map[string]string {
	want := map[string]string{}
	ordered := slices.SortedFunc(maps.Values(all), func(a, b *Service) int {
		return int(b.Created-a.Created)*2 + b.Compare(a.Ref)
	})
	for _, kind := range []Kind{AtExternalIP, AtLoadBalancer, AtNodePort, AtClusterIP} {
		for _, s := range ordered {
			cluster, local := naiveEndpoints(s, false), naiveEndpoints(s, true)
			external := fmt.Sprint(s, cluster, "[]")
			if s.ExternalLocal {
				external = fmt.Sprint(s, cluster, local)
			}
			switch {
			case s.OtherProxy:
			case kind == AtExternalIP:
				want[s.ExternalIPs[0].String()+":80/TCP"] = external
				want[s.ExternalIPs[1].String()+":80/TCP"] = external
			case kind == AtLoadBalancer && !s.Ingress[0].Proxied:
				want[s.Ingress[0].Addr.String()+":80/TCP"] = external
			case kind == AtNodePort:
				want[fmt.Sprintf("0.0.0.0:%d/TCP", s.Ports[0].NodePort)] = external
			case kind == AtClusterIP && s.InternalLocal:
				want[s.ClusterIPs[0].String()+":80/TCP"] = fmt.Sprint(s, local, "[]")
			case kind == AtClusterIP:
				want[s.ClusterIPs[0].String()+":80/TCP"] = fmt.Sprint(s, cluster, "[]")
			}
			for _, slice := range s.Slices {
				for _, e := range slice.Endpoints {
					if e.Node == here.Name || here.Ranges[0].Contains(e.Addr) {
						want[e.Addr.String()] = "hairpin"
					}
				}
			}
		}
	}
	return want
}

func describe(share Share) map[string]string {
	sorted := func(slots []netip.AddrPort, choice *Choice) string {
		if choice != nil {
			slots = choice.Endpoints()
		}
		return fmt.Sprint(slices.SortedFunc(slices.Values(slots), netip.AddrPort.Compare))
	}
	described := map[string]string{}
	for _, r := range share.Routes {
		described[r.String()] = fmt.Sprint(r.Service, sorted(r.Endpoints, r.Choice), sorted(r.Outside, r.OutsideChoice))
	}
	for _, addr := range share.Hairpins {
		described[addr.String()] = "hairpin"
	}
	return described
}

func TestUpdatesAddUpToTheNaiveModel(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		all, kernel, proxy := map[Ref]*Service{}, map[string]string{}, NewProxy(here, Surroundings{}, nil, Earlier{})
		for step := range 40 {
			changes := map[Ref]*Service{}
			for range 1 + r.IntN(3) {
				s := randomService(r, r.IntN(8))
				changes[s.Ref], all[s.Ref] = s, s
				if r.IntN(4) == 0 {
					changes[s.Ref] = nil
					delete(all, s.Ref)
				}
			}
			before, after := proxy.Update(changes)
			for key, value := range describe(before) {
				if kernel[key] != value {
					t.Fatalf("seed %d, step %d: %s is said to have been %q, and was %q",
						seed, step, key, value, kernel[key])
				}
				delete(kernel, key)
			}
			maps.Copy(kernel, describe(after))
			for _, got := range []map[string]string{kernel, describe(proxy.All()), describe(proxy.On(here).All())} {
				if diff := cmp.Diff(naive(all), got); diff != "" {
					t.Fatalf("seed %d, step %d (-want +got):\n%s", seed, step, diff)
				}
			}
		}
	}
}

func TestOneEndpointMovesAtMostOneOther(t *testing.T) {
	var slots []netip.AddrPort
	present := map[netip.AddrPort]bool{}
	r := rand.New(rand.NewPCG(1, 0))
	for range 2000 {
		e := netip.AddrPortFrom(v4(10, 0, 0, r.IntN(40)), 80)
		if present[e] {
			delete(present, e)
		} else {
			present[e] = true
		}
		wanted := slices.SortedFunc(maps.Keys(present), netip.AddrPort.Compare)
		next, moved := keepSlots(slots, wanted), 0
		for i := range min(len(slots), len(next)) {
			if slots[i] != next[i] {
				moved++
			}
		}
		if moved > 1 || !slices.Equal(slices.SortedFunc(slices.Values(next), netip.AddrPort.Compare), wanted) {
			t.Fatalf("%v became %v", slots, next)
		}
		slots = next
	}
}
