package services

import (
	"errors"
	"net/http"
	"net/netip"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/report/status"
)

func answerOff(*http.Request) ([]status.Service, error) {
	return nil, errors.New("the Service proxy is off on this node; the chart's value serviceProxy.enabled " +
		"turns that on. \"podwayctl explain\" follows a Service with any proxy")
}

func (p *proxy) list(*http.Request) (list []status.Service, err error) {
	err = errors.New("the daemon has not read the Services yet; see \"podwayctl status\"")
	p.read(func(routes *model.Proxy) {
		list, err = []status.Service{}, nil
		all, leftOut := routes.All().Services, routes.LeftOut()
		for ref := range leftOut {
			all = append(all, routes.Service(ref))
		}
		slices.SortFunc(all, func(a, b *model.Service) int { return a.Compare(b.Ref) })
		for _, s := range all {
			described := status.Service{
				Ref: status.Ref(s.Ref), Type: string(s.Type), OtherProxy: s.OtherProxy,
				AffinitySeconds: int(s.Affinity.Seconds()), LeftOut: leftOut[s.Ref], Frontends: []status.Frontend{},
			}
			for _, r := range routes.RoutesOf(s.Ref) {
				described.Frontends = append(described.Frontends, describe(&r, routes))
			}
			list = append(list, described)
		}
	})
	return list, err
}

// mostListed bounds the endpoints that are listed for one frontend. All of them, for all of a large Service's
// frontends, could take gigabytes.
const mostListed = model.MostPerFrontend

func describe(r *model.Route, routes *model.Proxy) status.Frontend {
	pool := func(endpoints []netip.AddrPort, choice *model.Choice) status.Pool {
		described := status.Pool{Endpoints: append([]netip.AddrPort{}, endpoints...)}
		if choice != nil {
			described.Endpoints = slices.Clone(choice.First(mostListed))
			described.Unlisted = len(choice.List.Endpoints) - len(described.Endpoints)
		}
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
		Pool: pool(r.Endpoints, r.Choice), Allowed: r.Allowed, Refused: r.Refusal,
	}
	if r.SplitsClients() {
		f.Outside = new(pool(r.Outside, r.OutsideChoice))
	}
	if r.Refusal != "" {
		return f
	}
	if winner := routes.Winner(r.Frontend); winner.Service != r.Service {
		f.LostTo = winner.Service.String()
	}
	return f
}

var (
	servicesMetric = prometheus.NewDesc("podway_services",
		"Services that have a ClusterIP and are not left out.", nil, nil)
	leftOutMetric = prometheus.NewDesc("podway_services_left_out",
		"Services that are past a limit, or that the kernel refuses.", nil, nil)
	frontendsMetric = prometheus.NewDesc("podway_service_frontends",
		"Addresses and ports of Services, by what a new connection from this node meets.", []string{"outcome"}, nil)
)

type collector struct{ proxy *proxy }

func (collector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- servicesMetric
	descriptions <- leftOutMetric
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
	leftOut := len(c.proxy.state.Get().LeftOut)
	metrics <- prometheus.MustNewConstMetric(leftOutMetric, prometheus.GaugeValue, float64(leftOut))
	for outcome, count := range outcomes {
		metrics <- prometheus.MustNewConstMetric(frontendsMetric, prometheus.GaugeValue, count, outcome)
	}
}
