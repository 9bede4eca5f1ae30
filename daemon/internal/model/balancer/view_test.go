package balancer

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/services"
)

var shared = netip.MustParseAddr("10.0.0.200")

func service(name string, local bool, endpoints ...services.Endpoint) *services.Service {
	return &services.Service{
		Ref: services.Ref{Name: name}, Type: services.LoadBalancer, ExternalLocal: local,
		Ingress: []services.Ingress{{Addr: shared}}, Slices: []*services.Slice{{Endpoints: endpoints}},
	}
}

func ready(node string) services.Endpoint { return services.Endpoint{Node: node, Ready: true} }

func terminating(node string) services.Endpoint {
	return services.Endpoint{Node: node, Serving: true, Terminating: true}
}

func viewOf(t *testing.T, all ...*services.Service) *View {
	var book Book
	if err := book.Ranges.Set("10.0.0.0/24"); err != nil {
		t.Fatal(err)
	}
	for _, s := range all {
		book.Update(map[services.Ref]*services.Service{s.Ref: s}, time.Now())
	}
	lan := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}
	return &View{Self: "a", Addresses: book.Addresses, Members: []Member{
		{Name: "a", Subnets: lan}, {Name: "b", Subnets: lan}, {Name: "far"},
		{Name: "labelled", Subnets: lan, Exclusion: cluster.ExcludedByLabel},
		{Name: "leaving", Subnets: lan, Exclusion: cluster.Leaving},
	}}
}

func TestTerminatingEndpointCountsOnlyWhileNoneIsReady(t *testing.T) {
	if v := viewOf(t, service("web", true, terminating("a"))); !v.CanServe("a", shared) {
		t.Error("the node of the only endpoint cannot serve")
	}
	v := viewOf(t, service("web", true, terminating("a"), ready("b")))
	if v.CanServe("a", shared) || !v.CanServe("b", shared) {
		t.Errorf("the nodes are %v, want only b", v.Addresses[shared].Nodes)
	}
}

func TestServiceThatIsLeftOutCostsOnlyAnAddressThatNoOtherShares(t *testing.T) {
	v := viewOf(t, service("huge", false), service("web", false))
	v.LeftOut = map[services.Ref]string{{Name: "huge"}: "too large"}
	if !v.CanServe("a", shared) {
		t.Error("one Service has taken the address from the other")
	}
	v.LeftOut[services.Ref{Name: "web"}] = "too large"
	if v.CanServe("a", shared) {
		t.Error("the node claims an address that it does not serve")
	}
}

func TestOneNamespaceDoesNotDecideWhichNodesServeAnother(t *testing.T) {
	edited := service("edited", true)
	edited.Namespace = "other"
	if v := viewOf(t, service("web", false, ready("b")), edited); !v.CanServe("a", shared) {
		t.Error("a Local Service with no endpoint has taken the address off the LAN")
	}
}

func TestEveryObstacleIsNamed(t *testing.T) {
	for want, all := range map[string][]*services.Service{
		"no ready endpoint":         {service("web", true)},
		"every Service that shares": {service("tcp", true, ready("a")), service("udp", true, ready("b"))},
		cluster.ExcludeLabel:        {service("web", true, ready("labelled"), ready("far"))},
		"shutting down":             {service("web", true, ready("leaving"))},
		"such as far":               {service("web", true, ready("far"))},
		"nodeName":                  {service("web", true, ready(""))},
	} {
		if got := viewOf(t, all...).Obstacle(shared, false); !strings.Contains(got.Reason, want) {
			t.Errorf("the obstacle is %q, want %q", got.Reason, want)
		}
	}
	v := viewOf(t, service("web", true, ready("far")))
	v.Members = v.Members[2:3]
	if lan, bgp := v.Obstacle(shared, false), v.Obstacle(shared, true); !lan.Setup || bgp != (Obstacle{}) {
		t.Errorf("with no node on the subnet, the obstacle is %v, and with BGP %v", lan, bgp)
	}
}
