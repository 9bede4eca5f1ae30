package policywatch

import (
	"cmp"
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/source/kube"
)

const (
	dnsService = "kube-dns"
	dnsPort    = 53
)

// DNS follows the addresses of the Service kube-system/kube-dns. It is safe for concurrent use.
type DNS struct{ service, slices *mirror[[]netip.AddrPort] }

// WatchDNS is like WatchPolicies.
func WatchDNS(ctx context.Context, client *kube.Client, changed func()) *DNS {
	d := &DNS{&mirror[[]netip.AddrPort]{changed: changed}, &mirror[[]netip.AddrPort]{changed: changed}}
	service := watchInto(d.service, client.Core, "services", clusterIPs)
	service.Namespace, service.Fields = metav1.NamespaceSystem, "metadata.name="+dnsService
	slices := watchInto(d.slices, client.Discovery, "endpointslices", endpoints)
	slices.Namespace, slices.Labels = metav1.NamespaceSystem, discoveryv1.LabelServiceName+"="+dnsService
	go service.Run(ctx)
	go slices.Run(ctx)
	return d
}

// Servers returns the ClusterIPs and endpoints that are known so far.
func (d *DNS) Servers() (servers []netip.AddrPort) {
	add := func(_ policy.Ref, some *[]netip.AddrPort) { servers = append(servers, *some...) }
	d.service.each(add)
	d.slices.each(add)
	return servers
}

// Err is like that of Policies.
func (d *DNS) Err() error { return cmp.Or(d.service.failure(), d.slices.failure()) }

func clusterIPs(service *corev1.Service) *[]netip.AddrPort {
	return new(appendServers(nil, service.Spec.ClusterIPs, dnsPort))
}

func endpoints(slice *discoveryv1.EndpointSlice) *[]netip.AddrPort {
	var servers []netip.AddrPort
	for _, port := range slice.Ports {
		named := port.Name != nil && (*port.Name == "dns" || *port.Name == "dns-tcp")
		if port.Port == nil || !named && *port.Port != dnsPort {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			servers = appendServers(servers, endpoint.Addresses, uint16(*port.Port))
		}
	}
	return &servers
}

func appendServers(servers []netip.AddrPort, addrs []string, port uint16) []netip.AddrPort {
	for _, text := range addrs {
		if addr, err := netip.ParseAddr(text); err == nil { // a headless Service has "None"
			servers = append(servers, netip.AddrPortFrom(addr, port))
		}
	}
	return servers
}
