package services

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// APIService is the Service that leads to the API servers. The API servers write its slice, which has the same name.
var APIService = Ref{Namespace: "default", Name: "kubernetes"}

// systemNamespace belongs to the cluster's administrators, who may put a Service in front of the API server.
const systemNamespace = "kube-system"

const sshPort, dnsPort, bgpPort = 22, 53, 179

// clusterPorts are the TCP ports of a node's address that the cluster relies on, with the program that has each.
var clusterPorts = map[uint16]string{
	bgpPort: "BGP", 2379: "etcd", 2380: "etcd", 6443: "the API server", 6444: "k3s", 9345: "RKE2",
	10248: "kubelet", 10250: "kubelet", 10255: "kubelet", 10256: "the Service proxy's health check",
	10257: "kube-controller-manager", 10259: "kube-scheduler",
}

// guard decides which external addresses and endpoints a Service may not have. Whoever may write a Service or an
// EndpointSlice in one namespace chooses both freely.
type guard struct {
	Surroundings
	// nodePorts names the Service of each NodePort and healthCheckNodePort. Its keys have no address.
	nodePorts map[Frontend]Ref
	// apiEndpoints are those of APIService.
	apiEndpoints []netip.AddrPort
	// hostPorts is kept up to date only while Proxy.NeedsHostPorts.
	hostPorts HostPorts
}

// IgnoredEndpoint is an endpoint that gets no connections, and why.
type IgnoredEndpoint struct {
	Addr   netip.Addr
	Reason string
}

// nodePorts returns the ports that a Service, which may be nil, has on every node.
func (s *Service) nodePorts() (ports []Frontend) {
	if s == nil {
		return nil
	}
	for _, port := range s.Ports {
		if port.NodePort != 0 {
			ports = append(ports, Frontend{Protocol: port.Protocol, Port: port.NodePort})
		}
	}
	if s.HealthCheckPort != 0 {
		ports = append(ports, Frontend{Protocol: TCP, Port: s.HealthCheckPort})
	}
	return ports
}

// note takes two versions of a Service, either of which may be nil. It reports whether the change may alter the
// refusal of another Service's address.
func (g *guard) note(ref Ref, old, now *Service) (changed bool) {
	oldPorts, ports := old.nodePorts(), now.nodePorts()
	for _, port := range oldPorts {
		if g.nodePorts[port] == ref {
			delete(g.nodePorts, port)
		}
	}
	for _, port := range ports {
		g.nodePorts[port] = ref
	}
	// While the API servers restart, their Service can be empty. Their addresses stay protected.
	if ref == APIService && now != nil {
		usable, _ := g.screen(now)
		if endpoints := usable.allEndpoints(); len(endpoints) > 0 {
			g.apiEndpoints = endpoints
			return true
		}
	}
	return !slices.Equal(oldPorts, ports)
}

func (s *Service) allEndpoints() (all []netip.AddrPort) {
	for _, slice := range s.Slices {
		for _, port := range slice.Ports {
			for _, e := range slice.Endpoints {
				all = append(all, netip.AddrPortFrom(e.Addr, port.Port))
			}
		}
	}
	return all
}

// refusal says why a route's frontend is not captured, or is empty if it is.
func (g *guard) refusal(r *Route) string {
	if r.Kind == AtClusterIP || r.Kind == AtNodePort || slices.Contains(r.Service.ClusterIPs, r.Addr) {
		return ""
	}
	at, byAdministrator := netip.AddrPortFrom(r.Addr, r.Port), r.Service.Namespace == systemNamespace
	isAPIServer := r.Protocol == TCP && (slices.Contains(g.apiEndpoints, at) || slices.Contains(g.APIServers, at))
	switch {
	case !r.Addr.IsGlobalUnicast():
		return "it is a loopback, link-local, multicast or broadcast address"
	case r.Kind == AtExternalIP && within(g.ServiceRanges, r.Addr):
		return "it is in a service range, which is for ClusterIPs"
	case within(g.Pods, r.Addr):
		return "it is in a pod range"
	case isAPIServer && !byAdministrator && r.Service.Ref != APIService:
		return "the API server has this address and port"
	case g.IsNode(r.Addr):
		return g.refusalOnNode(r)
	case r.Kind == AtLoadBalancer: // a controller that the administrator trusts chose it
		return ""
	}
	inPool := slices.ContainsFunc(g.BalancerRanges, func(pool netipx.IPRange) bool { return pool.Contains(r.Addr) })
	ownIngress := slices.ContainsFunc(r.Service.Ingress, func(i Ingress) bool { return i.Addr == r.Addr })
	switch {
	case inPool && !ownIngress:
		return "it is in a range of LoadBalancer addresses, which only a LoadBalancer Service can ask for"
	case r.Port == dnsPort && !byAdministrator && slices.Contains(g.Resolvers, r.Addr):
		return "the nodes' DNS server has this address and port"
	case r.Port == bgpPort && r.Protocol == TCP && !byAdministrator:
		return "the nodes reach their routers at this port, for BGP"
	}
	return ""
}

func (g *guard) refusalOnNode(r *Route) string {
	const prefix = "it is a node's address, and this port is "
	owner, taken := g.nodePorts[Frontend{Protocol: r.Protocol, Port: r.Port}]
	pod, isHostPort := g.hostPorts.find(g.NodeNames[r.Addr], r.Frontend)
	switch {
	case taken && owner != r.Service.Ref:
		return fmt.Sprintf("%sa NodePort of the Service %s", prefix, owner)
	case r.Protocol == UDP && (r.Port == g.VXLANPort || r.Port == g.WireGuardPort):
		return prefix + "that of the tunnel between nodes"
	case r.Protocol == TCP && clusterPorts[r.Port] != "":
		return prefix + "that of " + clusterPorts[r.Port]
	case r.Protocol == TCP && r.Port == sshPort && r.Kind == AtExternalIP:
		return prefix + "that of SSH"
	case isHostPort && r.Kind == AtExternalIP && pod.Namespace != r.Service.Namespace:
		return prefix + "a hostPort of a pod in the namespace " + pod.Namespace
	}
	return ""
}

// screen returns the Service without the endpoints that may get no connections. That is s itself if it has none.
func (g *guard) screen(s *Service) (usable *Service, ignored []IgnoredEndpoint) {
	hasOwnSlice := s.Ref == APIService &&
		slices.ContainsFunc(s.Slices, func(slice *Slice) bool { return slice.Name == APIService.Name })
	usable = s
	for i, slice := range s.Slices {
		toTunnel := slices.ContainsFunc(slice.Ports, func(p Port) bool {
			return p.Protocol == UDP && p.Port == g.VXLANPort
		})
		reason := func(e Endpoint) string {
			switch {
			case hasOwnSlice && slice.Name != APIService.Name:
				return "only the API servers' own EndpointSlice counts for this Service"
			case !e.Addr.IsGlobalUnicast():
				return "it is a loopback, link-local, multicast or broadcast address"
			case toTunnel && (g.IsNode(e.Addr) || !within(g.Pods, e.Addr)):
				// A masqueraded packet would pass for a node's, and could carry anything past all policies.
				return "its UDP port is that of the tunnel between nodes"
			}
			return ""
		}
		before := len(ignored)
		for _, e := range slice.Endpoints {
			if why := reason(e); why != "" {
				ignored = append(ignored, IgnoredEndpoint{e.Addr, why})
			}
		}
		if len(ignored) == before {
			continue
		}
		if usable == s {
			usable = new(*s)
			usable.Slices = slices.Clone(s.Slices)
		}
		kept := slices.DeleteFunc(slices.Clone(slice.Endpoints), func(e Endpoint) bool { return reason(e) != "" })
		usable.Slices[i] = &Slice{Name: slice.Name, Ports: slice.Ports, Endpoints: kept}
	}
	return usable, ignored
}
