package services

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"go4.org/netipx"
)

var (
	addr   = netip.MustParseAddr
	prefix = netip.MustParsePrefix
	around = Surroundings{
		Pods:          []netip.Prefix{prefix("10.244.0.0/24"), prefix("10.244.2.0/24"), prefix("fd00:244::/56")},
		ServiceRanges: []netip.Prefix{prefix("10.96.0.0/12")},
		Nodes:         []netip.Addr{addr("10.244.2.1"), addr("192.168.1.11")},
		NodeNames:     map[netip.Addr]string{addr("10.244.2.1"): "node1", addr("192.168.1.11"): "node1"},
		Resolvers:     []netip.Addr{addr("192.168.1.1")}, VXLANPort: 4789, WireGuardPort: 51871,
		APIServers:     []netip.AddrPort{netip.MustParseAddrPort("192.168.1.5:443")},
		BalancerRanges: []netipx.IPRange{netipx.RangeOfPrefix(prefix("192.168.1.200/29"))},
	}
)

// sized returns a Service whose one slice has all its ports.
func sized(namespace string, number, ports, endpoints int) *Service {
	s := &Service{
		Ref: Ref{namespace, fmt.Sprint("s", number)}, Created: int64(number),
		ClusterIPs: []netip.Addr{v4(10, 96, number>>8, number)},
	}
	for i := range ports {
		s.Ports = append(s.Ports, Port{Name: fmt.Sprint("p", i), Protocol: TCP, Port: uint16(1 + i)})
	}
	slice := &Slice{Ports: s.Ports}
	for i := range endpoints {
		slice.Endpoints = append(slice.Endpoints, Endpoint{Addr: v4(172, 16, i>>8, i), Ready: true})
	}
	s.Slices = []*Slice{slice}
	return s
}

func set(p *Proxy, services ...*Service) (before, after Share) {
	changes := map[Ref]*Service{}
	for _, s := range services {
		changes[s.Ref] = s
	}
	return p.Update(changes)
}

func claiming(namespace, address string, protocol Protocol, port uint16) *Service {
	at := addr(address)
	return &Service{
		Ref: Ref{namespace, "claimer"}, ClusterIPs: []netip.Addr{addr("10.96.9.9"), addr("fd00:96::9")},
		ExternalIPs: []netip.Addr{at}, Ports: []Port{{Protocol: protocol, Port: port}},
	}
}

func captures(share Share, address string) bool {
	return slices.ContainsFunc(share.Routes, func(r *Route) bool { return r.Addr == addr(address) })
}

func apiService(slices ...*Slice) *Service {
	ports := []Port{{Name: "https", Protocol: TCP, Port: 443}}
	return &Service{Ref: APIService, ClusterIPs: []netip.Addr{addr("10.96.0.1")}, Ports: ports, Slices: slices}
}

func apiSlice(name, address string) *Slice {
	return &Slice{
		Name: name, Ports: []Port{{Name: "https", Protocol: TCP, Port: 8443}},
		Endpoints: []Endpoint{{Addr: addr(address), Ready: true}},
	}
}

func TestNothingThatTheClusterReliesOnCanBeTaken(t *testing.T) {
	other := sized("other", 2, 1, 1)
	other.Ports[0].NodePort, other.HealthCheckPort = 30080, 30081
	for _, c := range []struct {
		service *Service
		reason  string
	}{
		{claiming("tenant", "10.244.2.0", TCP, 80), "pod range"},
		{claiming("tenant", "10.244.2.255", TCP, 80), "pod range"},
		{claiming("tenant", "fd00:244::7", TCP, 80), "pod range"},
		{claiming("tenant", "10.244.1.7", TCP, 80), ""},
		{claiming("tenant", "10.96.0.10", TCP, 80), "service range"},
		{claiming("tenant", "169.254.20.10", UDP, 53), "link-local"},
		{claiming("tenant", "192.168.1.5", TCP, 443), "API server"},
		{claiming("tenant", "192.168.1.6", TCP, 8443), "API server"},
		{claiming("tenant", "192.168.1.6", TCP, 443), ""},
		{claiming("kube-system", "192.168.1.5", TCP, 443), ""},
		{claiming("tenant", "192.168.1.11", TCP, 30080), "NodePort of the Service other/s2"},
		{claiming("tenant", "192.168.1.11", TCP, 30081), "NodePort of the Service other/s2"},
		{claiming("tenant", "192.168.1.11", UDP, 30080), ""},
		{claiming("tenant", "192.168.1.11", TCP, 10250), "kubelet"},
		{claiming("tenant", "192.168.1.11", TCP, 22), "SSH"},
		{claiming("tenant", "192.168.1.11", UDP, 4789), "tunnel"},
		{claiming("tenant", "192.168.1.11", TCP, 80), ""},
		{claiming("tenant", "192.168.1.1", UDP, 53), "DNS server"},
		{claiming("tenant", "192.168.1.1", TCP, 179), "BGP"},
		{claiming("tenant", "192.168.1.201", TCP, 80), "LoadBalancer addresses"},
	} {
		address := c.service.ExternalIPs[0].String()
		// The claim comes first, so that all that refuses it has to be noticed later.
		p := NewProxy(here, Surroundings{}, map[Ref]*Service{c.service.Ref: c.service}, Earlier{})
		set(p, p.SetSurroundings(around)...)
		set(p, other)
		set(p, apiService(apiSlice("kubernetes", "192.168.1.6")))
		set(p, apiService())
		reason := ""
		for _, fault := range p.Faults() {
			reason += fault.Refused[0].Refusal
		}
		refused := c.reason != ""
		if !strings.Contains(reason, c.reason) || refused != (reason != "") || captures(p.All(), address) == refused {
			t.Errorf("%s, %v: the refusal is %q, want %q", address, c.service.Ports[0], reason, c.reason)
		}
		if !captures(p.All(), "10.96.9.9") {
			t.Errorf("%s: the Service lost its ClusterIP", address)
		}
	}
}

func TestANodesPortIsFreeAgainWhenItsNodePortGoes(t *testing.T) {
	other := sized("other", 2, 1, 1)
	other.Ports[0].NodePort = 30080
	p := NewProxy(here, around, nil, Earlier{})
	set(p, other, claiming("tenant", "192.168.1.11", TCP, 30080))
	before, after := p.Update(map[Ref]*Service{other.Ref: nil})
	if captures(before, "192.168.1.11") || !captures(after, "192.168.1.11") {
		t.Errorf("the routes were %v, and are %v", before.Routes, after.Routes)
	}
}

func TestHandWrittenSlicesCannotReachTheTunnelOrJoinTheAPIServers(t *testing.T) {
	tunnel := claiming("tenant", "192.0.2.1", UDP, 80)
	tunnel.Slices = []*Slice{{Ports: []Port{{Protocol: UDP, Port: 4789}}}}
	for _, a := range []string{"192.168.1.11", "10.244.2.1", "192.168.1.255", "224.0.0.1", "10.244.2.9"} {
		tunnel.Slices[0].Endpoints = append(tunnel.Slices[0].Endpoints, Endpoint{Addr: addr(a), Ready: true})
	}
	api := apiService(apiSlice("extra", "10.244.2.9"), apiSlice("kubernetes", "192.168.1.6"))
	p := NewProxy(here, around, nil, Earlier{})
	set(p, tunnel, api)
	for ref, want := range map[Ref]string{tunnel.Ref: "[10.244.2.9:4789]", APIService: "[192.168.1.6:8443]"} {
		if got := fmt.Sprint(p.RoutesOf(ref)[0].Endpoints); got != want {
			t.Errorf("%s leads to %s, want %s", ref, got, want)
		}
	}
	if faults := p.Faults(); len(faults) != 2 || len(faults[0].Ignored)+len(faults[1].Ignored) != 5 {
		t.Errorf("the faults are %v", faults)
	}
}

func TestAServicePastALimitIsLeftOutByName(t *testing.T) {
	withAffinity := sized("a", 1, MostPortsWithChains+1, 1)
	withAffinity.Affinity = 1
	for _, c := range []struct {
		service *Service
		words   string
	}{
		{sized("a", 1, 100, MostEndpoints), ""},
		{sized("a", 1, 1, MostEndpoints+1), "more than 50000 endpoints"},
		{sized("a", 1, MostFrontends, 1), ""},
		{sized("a", 1, MostFrontends+1, 1), "the limit is 20000"},
		{withAffinity, "more than 1000 ports"},
		{sized("a", 1, MostPortsWithChains, 100), ""},
		{sized("a", 1, MostPortsWithChains+1, 100), "more than 1000 ports"},
		{sized("a", 1, 5000, 30), "more than 150000 entries"},
	} {
		p := NewProxy(here, around, nil, Earlier{})
		_, after := set(p, c.service, sized("a", 2, 1, 1))
		reason, served := p.LeftOut()[c.service.Ref], c.words == ""
		if !strings.Contains(reason, c.words) || served != (reason == "") || captures(after, "10.96.0.1") != served {
			t.Errorf("the reason is %q, want %q", reason, c.words)
		}
		if !captures(after, "10.96.0.2") {
			t.Errorf("beside %q, another Service is not served", c.words)
		}
	}
}

func TestAFullNamespaceLosesOnlyItsOwnNewestServices(t *testing.T) {
	p := NewProxy(here, around, nil, Earlier{})
	newest := sized("greedy", 9, 1, 45_000)
	set(p, newest, sized("modest", 10, 1, 45_000))
	var before, after Share
	for number := range 5 {
		before, after = set(p, sized("greedy", number, 1, 45_000))
	}
	if leftOut := p.LeftOut(); len(leftOut) != 1 || !strings.Contains(leftOut[newest.Ref], "namespace greedy") {
		t.Fatalf("these are left out: %v", leftOut)
	}
	if !captures(before, "10.96.0.9") || captures(after, "10.96.0.9") {
		t.Error("the newest Service stays in the kernel")
	}
	_, after = p.Update(map[Ref]*Service{{"greedy", "s0"}: nil})
	if !captures(after, "10.96.0.9") || p.LeftOut() != nil {
		t.Errorf("with room again, these are left out: %v", p.LeftOut())
	}
}

// Kubernetes is tested with 5,000 Services in a namespace, and 150,000 pods.
func TestTheLargestNamespaceThatKubernetesSupportsIsServed(t *testing.T) {
	all := map[Ref]*Service{}
	for number := range 5000 {
		s := sized("large", number, 1, 30)
		all[s.Ref] = s
	}
	if leftOut := NewProxy(here, around, all, Earlier{}).LeftOut(); leftOut != nil {
		t.Errorf("%d Services are left out", len(leftOut))
	}
}
