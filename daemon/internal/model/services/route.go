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

	// Only a Proxy sets the fields below.

	// Choice and OutsideChoice are set for a Service that is large or has session affinity. Of a large
	// Service, Endpoints and Outside have only the first endpoint, for a packet that meets a List while it changes.
	Choice, OutsideChoice *Choice
	// Refusal, if set, is why the frontend is not captured.
	Refusal string
}

// Choices returns those of Choice and OutsideChoice that are set.
func (r *Route) Choices() []*Choice {
	return slices.DeleteFunc([]*Choice{r.Choice, r.OutsideChoice}, func(c *Choice) bool { return c == nil })
}

// SplitsClients reports whether clients from outside get only this node's endpoints, while pods and the node get any.
func (r *Route) SplitsClients() bool { return r.Local && r.Kind != AtClusterIP }

// Routes returns every frontend that the Service claims, with its endpoints in the order of their addresses.
func (s *Service) Routes(node Node) []Route { return s.routes(node, false) }

// routes sets Choice and OutsideChoice only if forProxy. A large Service's routes then have no endpoints yet.
func (s *Service) routes(node Node, forProxy bool) (routes []Route) {
	allowed := map[netip.Addr][]netip.Prefix{}
	for _, ingress := range s.Ingress {
		allowed[ingress.Addr] = s.allowed(ingress.Addr, node)
	}
	for _, clusterIP := range s.ClusterIPs {
		for i, targets := range s.targets(node, clusterIP.Is6(), forProxy) {
			port := s.Ports[i]
			add := func(kind Kind, at Frontend, allowed []netip.Prefix) {
				r := Route{
					Frontend: at, Kind: kind, Local: s.ExternalLocal, Backed: targets.backed, Service: s, Index: i,
					Endpoints: targets.cluster.endpoints, Choice: targets.cluster.choice, Allowed: allowed,
				}
				if kind == AtClusterIP {
					r.Local = s.InternalLocal
				}
				if r.SplitsClients() {
					r.Outside, r.OutsideChoice = targets.local.endpoints, targets.local.choice
				} else if r.Local {
					r.Endpoints, r.Choice = targets.local.endpoints, targets.local.choice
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
					add(AtLoadBalancer, Frontend{ingress.Addr, port.Protocol, port.Port}, allowed[ingress.Addr])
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
