package services

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/podway/podway/internal/ips"
)

// Frontend is what clients connect to. A NodePort has its family's unspecified address.
type Frontend struct {
	Addr     netip.Addr
	Protocol Protocol
	Port     uint16
}

// IsNodePort reports whether the frontend is on all of the node's addresses.
func (f Frontend) IsNodePort() bool { return f.Addr.IsUnspecified() }

// AsNodePort returns the NodePort of the same family, protocol and number.
func (f Frontend) AsNodePort() Frontend {
	f.Addr = netip.PrefixFrom(f.Addr, 0).Masked().Addr()
	return f
}

func (f Frontend) String() string {
	return fmt.Sprintf("%s/%s", netip.AddrPortFrom(f.Addr, f.Port), f.Protocol)
}

// Kind is why a Service has a frontend. Where two claim the same, the lower kind wins.
type Kind uint8

// The kinds.
const (
	AtClusterIP Kind = iota
	AtNodePort
	AtLoadBalancer
	AtExternalIP
)

func (k Kind) String() string {
	return [...]string{"ClusterIP", "NodePort", "LoadBalancer", "externalIP"}[k]
}

// Route is where one node sends the connections to one frontend.
type Route struct {
	Frontend
	Kind Kind
	// Local says that the traffic policy for this Kind is Local.
	Local bool
	// Backed says that the port has a usable endpoint somewhere. A client that gets none is then dropped, not refused.
	Backed  bool
	Service *Service
	// Index is that of the Service's port.
	Index int
	// Endpoints serve all clients but those of Outside. Their order is that of their slots in the kernel.
	Endpoints []netip.AddrPort
	// Outside serves the clients from outside the cluster, if SplitsClients.
	Outside []netip.AddrPort
	// Allowed, unless it is empty, is the only sources that are served.
	Allowed []netip.Prefix
}

// SplitsClients reports whether clients from outside get only this node's endpoints, while pods and the node get any.
func (r *Route) SplitsClients() bool { return r.Local && r.Kind != AtClusterIP }

// Routes returns every frontend that the Service claims, with its endpoints in the order of their addresses.
func (s *Service) Routes(node Node) (routes []Route) {
	for _, clusterIP := range s.ClusterIPs {
		for i, port := range s.Ports {
			endpoints := s.Backends(i, clusterIP.Is6())
			cluster, local := choose(endpoints, node), chooseLocal(endpoints, node)
			add := func(kind Kind, at Frontend, allowed []netip.Prefix) {
				r := Route{
					Frontend: at, Kind: kind, Local: s.ExternalLocal, Backed: len(cluster) > 0,
					Service: s, Index: i, Endpoints: cluster, Allowed: allowed,
				}
				if kind == AtClusterIP {
					r.Local = s.InternalLocal
				}
				if r.SplitsClients() {
					r.Outside = local
				} else if r.Local {
					r.Endpoints = local
				}
				if at.Addr.Is6() == clusterIP.Is6() {
					routes = append(routes, r)
				}
			}
			add(AtClusterIP, Frontend{clusterIP, port.Protocol, port.Port}, nil)
			if port.NodePort != 0 {
				add(AtNodePort, Frontend{clusterIP, port.Protocol, port.NodePort}.AsNodePort(), nil)
			}
			for _, ingress := range s.Ingress {
				if !ingress.Proxied && !ingress.Addr.IsUnspecified() {
					add(AtLoadBalancer, Frontend{ingress.Addr, port.Protocol, port.Port}, s.allowed(ingress.Addr, node))
				}
			}
			for _, addr := range s.ExternalIPs {
				add(AtExternalIP, Frontend{addr, port.Protocol, port.Port}, nil)
			}
		}
	}
	return routes
}

// allowed returns the source ranges of a LoadBalancer address. If the node is in one, so is
// the address itself, which the node sends from where a load balancer has made it a local one.
func (s *Service) allowed(addr netip.Addr, node Node) []netip.Prefix {
	var ranges netipx.IPSetBuilder
	for _, r := range s.SourceRanges {
		if r.Addr().Is6() != addr.Is6() {
			continue
		}
		ranges.AddPrefix(r)
		if slices.ContainsFunc(node.Addrs, r.Contains) {
			ranges.AddPrefix(ips.Single(addr))
		}
	}
	set, _ := ranges.IPSet()
	return set.Prefixes()
}
