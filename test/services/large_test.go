package services

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// The farm is one outside host that answers at thousands of addresses. Its name has a plus at the odd ones.
const farmName = "farm"

var farmRanges = lab.Prefixes("172.30.0.0/16", "fd00:30::/112")

func (w *world) addFarm(t *testing.T) {
	host, addrs := lab.NewHost(t, farmName), lab.Prefixes("192.168.2.110/24", "fd00:2::110/64")
	w.Far.Plug(host, "eth0", addrs...)
	host.Gateways(addrs[0].Masked().Addr().Next(), addrs[1].Masked().Addr().Next())
	newBackend(t, host, []netip.Addr{addrs[0].Addr(), addrs[1].Addr()}, "")
	for family, r := range farmRanges {
		w.Router.Route(r, addrs[family].Addr())
	}
	host.Run("nft", fmt.Sprintf(`table inet farm { chain c { type nat hook prerouting priority dstnat
		meta l4proto { tcp, udp } ip daddr %[1]s ip daddr & 0.0.0.1 == 0.0.0.1 dnat ip to %[3]s:%[6]d
		meta l4proto { tcp, udp } ip daddr %[1]s dnat ip to %[3]s:%[5]d
		meta l4proto { tcp, udp } ip6 daddr %[2]s ip6 daddr & ::1 == ::1 dnat ip6 to [%[4]s]:%[6]d
		meta l4proto { tcp, udp } ip6 daddr %[2]s dnat ip6 to [%[4]s]:%[5]d; }; }`,
		farmRanges[0], farmRanges[1], addrs[0].Addr(), addrs[1].Addr(), targetPort, otherPort))
}

// farmMembers returns endpoints at the farm. With a step of 2, all of them answer with the same name.
func farmMembers(first, count, step int, fields string) (members []member) {
	for i := range count {
		n := first + i*step
		members = append(members, member{fields: fields, backend: backend{addrs: []netip.Addr{
			netip.AddrFrom4([4]byte{172, 30, byte(n >> 8), byte(n)}),
			netip.MustParseAddr(fmt.Sprintf("fd00:30::%x", n)),
		}}})
	}
	return members
}

// setSlices spreads members over as many slices as the API server needs.
func (s *scene) setSlices(v *service, members ...member) {
	const mostInASlice = 1000
	for i, some := range slices.Collect(slices.Chunk(members, mostInASlice)) {
		s.setSlice(v, fmt.Sprint("part", i), targetPort, some...)
	}
}

// lopsidedServices are compared with kube-proxy beside the random ones.
func (s *scene) lopsidedServices() []*service {
	large := s.newService("type: LoadBalancer")
	s.setSlices(large, farmMembers(0, *largest, 1, "")...)

	mostlyDown := s.newService("type: NodePort")
	s.setSlices(mostlyDown, append(farmMembers(0, 1100, 1, notReady), member{s.pods[1][1], ""})...)

	mostlyLeaving := s.newService("externalIPs: $EXTERNAL")
	s.setSlices(mostlyLeaving, append(farmMembers(0, 70, 2, draining), farmMembers(1, 70, 2, notReady)...)...)

	fewLocal := s.newService(localBalancer + ", internalTrafficPolicy: Local")
	s.setSlices(fewLocal, append(farmMembers(0, 100, 1, draining),
		member{s.pods[0][1], ""}, member{s.pods[2][1], ""})...)

	sticky := s.newService("type: LoadBalancer, sessionAffinity: ClientIP")
	s.setSlices(sticky, farmMembers(1, 70, 2, "")...)
	mostlyDown.external = nil
	all := []*service{large, mostlyDown, mostlyLeaving, fewLocal, sticky, s.wideService()}
	s.Cleanup(func() { // they make each start of kube-proxy slow
		for _, v := range all {
			s.api.Delete(servicesPath + v.name)
		}
	})
	return all
}

// wideService has many ports at several addresses. Its last port has another number on each of two pods, and its
// other ports lead to the farm.
func (s *scene) wideService() *service {
	const ports = 20
	v := &service{name: "wide"}
	var servicePorts, farmPorts []string
	for i := range ports {
		for _, protocol := range []string{"TCP", "UDP"} {
			name := fmt.Sprint(strings.ToLower(protocol), i)
			servicePorts = append(servicePorts,
				fmt.Sprintf("{name: %s, protocol: %s, port: %d}", name, protocol, 1000+i))
			if i < ports-1 {
				farmPorts = append(farmPorts, fmt.Sprintf("{name: %s, protocol: %s, port: %d}", name, protocol, 2000+i))
			}
		}
	}
	var external []netip.Addr
	for i := range 10 {
		external = append(external, netip.AddrFrom4([4]byte{198, 51, 100, byte(240 + i)}))
	}
	s.api.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: wide, namespace: default},
  spec: {externalIPs: %s, ports: [%s]}}`, list(external), strings.Join(servicePorts, ", ")))
	slice := func(name, ports string, members ...member) {
		var endpoints []string
		for _, m := range members {
			endpoints = append(endpoints, fmt.Sprintf(`{addresses: ["%s"]}`, m.addrs[0]))
		}
		s.api.Apply(fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
  metadata: {name: wide-%s, namespace: default, labels: {kubernetes.io/service-name: wide}},
  endpoints: [%s], ports: [%s]}`, name, strings.Join(endpoints, ", "), ports))
	}
	slice("farm", strings.Join(farmPorts, ", "), farmMembers(0, 14, 1, "")...)
	for i, number := range []int{targetPort, otherPort} {
		slice(fmt.Sprint("pod", i),
			fmt.Sprintf("{name: tcp%d, port: %d}, {name: udp%[1]d, protocol: UDP, port: %d}", ports-1, number),
			member{backend: s.pods[i+1][1]})
	}
	ends := []netip.Addr{external[0], external[len(external)-1]}
	v.more = append(at(ends, 1000), at(ends, 1000+ports-1)...)
	return v
}

func aServiceWithOverAThousandEndpointsIsServed(s *scene) {
	client, v := s.pods[0][0].Host, s.newService("type: LoadBalancer")
	s.setSlices(v, farmMembers(0, 1025, 2, "")...)
	s.expect(client, append(v.inside(), v.outside()...), farmName)
	stop := s.load(client, v.inside())
	s.setSlices(v, farmMembers(1, 1025, 1, "")...)
	s.expect(client, v.inside(), farmName, farmName+"+")
	s.setSlice(v, "part0", targetPort, member{backend: s.pods[1][0]})
	s.setSlice(v, "part1", targetPort)
	s.expect(client, v.inside(), "a2")
	stop()
}

func aServicePastALimitIsLeftOutAndNamed(s *scene) {
	n, client := s.Nodes[0], s.pods[0][0].Host
	var ports []string
	for i := range 100 {
		ports = append(ports, fmt.Sprintf("{name: p%d, port: %[1]d}", 1+i))
	}
	var external []netip.Addr
	for i := range 200 {
		external = append(external, netip.AddrFrom4([4]byte{198, 18, 0, byte(i)}))
	}
	s.api.Create(servicesPath, fmt.Sprintf("{metadata: {name: huge}, spec: {externalIPs: %s, ports: [%s]}}",
		list(external), strings.Join(ports, ", ")))
	s.expectEvent("huge", "ServiceLeftOut", "default/huge", "the limit is 20000")
	s.expect(client, s.newService("", s.pods[1][0]).inside(), "a2")
	testkit.WaitProblem(s, n, "default/huge is not served")
	n.WaitReady()
	if out := s.podwayctl(n, "services", "huge"); !strings.Contains(out, "left out") {
		s.Errorf("podwayctl says: %s", out)
	}
	s.api.Delete(servicesPath + "huge")
	testkit.WaitWell(s, n)
}
