package policywatch

import (
	"cmp"
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/daemon/internal/source/kube"
)

const dnsPort = 53

// IsClusterDNS recognises the Service of cluster DNS. kubeadm and k3s name it kube-dns. RKE2 and
// CoreDNS's own chart give it another name, and the label k8s-app with the value kube-dns or coredns.
func IsClusterDNS(service *corev1.Service) bool {
	known := func(name string) bool { return name == "kube-dns" || name == "coredns" }
	if service.Namespace != metav1.NamespaceSystem || !known(service.Name) && !known(service.Labels["k8s-app"]) {
		return false
	}
	for _, port := range service.Spec.Ports {
		if port.Port == dnsPort { // a Service for its metrics has the same label
			return true
		}
	}
	return false
}

// DNS follows the addresses of cluster DNS. It is safe for concurrent use.
type DNS struct {
	// services has the ClusterIPs of the Services that IsClusterDNS knows.
	services *kube.Mirror[[]netip.AddrPort]
	slices   *kube.Mirror[dnsSlice]
}

// dnsSlice is the endpoints of an EndpointSlice that has a port for DNS.
type dnsSlice struct {
	service string
	servers []netip.AddrPort
}

// WatchDNS is like WatchPolicies.
func WatchDNS(ctx context.Context, client *kube.Client, changed func()) *DNS {
	d := &DNS{
		services: &kube.Mirror[[]netip.AddrPort]{Namespace: metav1.NamespaceSystem, Wake: changed},
		slices:   &kube.Mirror[dnsSlice]{Namespace: metav1.NamespaceSystem, Wake: changed},
	}
	kube.Fill(ctx, d.services, client.Services, clusterIPs)
	kube.Fill(ctx, d.slices, client.EndpointSlices, endpoints)
	return d
}

// Servers returns the ClusterIPs and endpoints that are known so far. missing says that the
// Services have been read, and that none of them is cluster DNS.
func (d *DNS) Servers() (servers []netip.AddrPort, missing bool) {
	names := map[string]bool{}
	_, synced := d.services.Each(func(service kube.Key, clusterIPs *[]netip.AddrPort) {
		names[service.Name] = true
		servers = append(servers, *clusterIPs...)
	})
	d.slices.Each(func(_ kube.Key, slice *dnsSlice) {
		if names[slice.service] {
			servers = append(servers, slice.servers...)
		}
	})
	return servers, synced && len(names) == 0
}

// Err is like that of Policies.
func (d *DNS) Err() error { return cmp.Or(d.services.Err(), d.slices.Err()) }

func clusterIPs(service *corev1.Service) *[]netip.AddrPort {
	if !IsClusterDNS(service) {
		return nil
	}
	return new(appendServers(nil, service.Spec.ClusterIPs, dnsPort))
}

func endpoints(slice *discoveryv1.EndpointSlice) *dnsSlice {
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
	if len(servers) == 0 {
		return nil
	}
	return &dnsSlice{slice.Labels[discoveryv1.LabelServiceName], servers}
}

func appendServers(servers []netip.AddrPort, addrs []string, port uint16) []netip.AddrPort {
	for _, text := range addrs {
		if addr, err := netip.ParseAddr(text); err == nil { // a headless Service has "None"
			servers = append(servers, netip.AddrPortFrom(addr, port))
		}
	}
	return servers
}
