package services

import (
	"errors"
	"net/http"
	"net/netip"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kube"
)

func answerOff(*http.Request) ([]status.Service, error) {
	return nil, errors.New("the Service proxy is off on this node; the chart's value serviceProxy.enabled " +
		"turns that on. \"podwayctl explain\" follows a Service with any proxy")
}

func (p *proxy) list(*http.Request) (list []status.Service, err error) {
	err = errors.New("the daemon has not read the Services yet; see \"podwayctl status\"")
	p.read(func(routes *model.Proxy) {
		list, err = []status.Service{}, nil
		all := routes.All().Services
		slices.SortFunc(all, func(a, b *model.Service) int { return a.Compare(b.Ref) })
		for _, s := range all {
			described := status.Service{
				Ref: status.Ref(s.Ref), Type: string(s.Type), OtherProxy: s.OtherProxy,
				AffinitySeconds: int(s.Affinity.Seconds()), Frontends: []status.Frontend{},
			}
			for _, r := range routes.RoutesOf(s.Ref) {
				described.Frontends = append(described.Frontends, describe(&r, routes.Winner(r.Frontend)))
			}
			list = append(list, described)
		}
	})
	return list, err
}

func describe(r, winner *model.Route) status.Frontend {
	pool := func(endpoints []netip.AddrPort) status.Pool {
		described := status.Pool{Endpoints: append([]netip.AddrPort{}, endpoints...)}
		slices.SortFunc(described.Endpoints, netip.AddrPort.Compare)
		if len(endpoints) == 0 && r.Backed {
			described.Otherwise = "dropped: Local, and no endpoint on this node"
		} else if len(endpoints) == 0 {
			described.Otherwise = "refused: no ready endpoint"
		}
		return described
	}
	f := status.Frontend{
		Kind: r.Kind.String(), Address: netip.AddrPortFrom(r.Addr, r.Port), Protocol: r.Protocol.String(),
		Pool: pool(r.Endpoints), Allowed: r.Allowed,
	}
	if r.SplitsClients() {
		f.Outside = new(pool(r.Outside))
	}
	if winner.Service != r.Service {
		f.LostTo = winner.Service.String()
	}
	return f
}

// warnings are the same on all nodes, which so share one Event.
func (p *proxy) warnings() (warnings []kube.Warning) {
	p.read(func(routes *model.Proxy) {
		for _, c := range routes.Conflicts() {
			s := c.Loser.Service
			warnings = append(warnings, kube.Warning{
				Subject: kube.Subject{
					APIVersion: "v1", Kind: "Service", Namespace: s.Namespace, Name: s.Name, UID: s.UID,
				},
				Problem: problem.New(AddressTaken, "%s leads to the Service %s, which has it as its %s; give this "+
					"Service another address or port", c.Loser.Frontend, c.Winner.Service, c.Winner.Kind),
			})
		}
	})
	return warnings
}

var (
	servicesMetric  = prometheus.NewDesc("podway_services", "Services that have a ClusterIP.", nil, nil)
	frontendsMetric = prometheus.NewDesc("podway_service_frontends",
		"Addresses and ports of Services, by what a new connection from this node meets.", []string{"outcome"}, nil)
)

type collector struct{ proxy *proxy }

func (collector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- servicesMetric
	descriptions <- frontendsMetric
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	var all model.Share
	c.proxy.read(func(routes *model.Proxy) { all = routes.All() })
	outcomes := map[string]float64{"served": 0, "dropped": 0, "refused": 0}
	for _, r := range all.Routes {
		switch {
		case len(r.Endpoints) > 0:
			outcomes["served"]++
		case r.Backed:
			outcomes["dropped"]++
		default:
			outcomes["refused"]++
		}
	}
	metrics <- prometheus.MustNewConstMetric(servicesMetric, prometheus.GaugeValue, float64(len(all.Services)))
	for outcome, count := range outcomes {
		metrics <- prometheus.MustNewConstMetric(frontendsMetric, prometheus.GaugeValue, count, outcome)
	}
}
