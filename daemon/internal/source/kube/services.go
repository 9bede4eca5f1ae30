package kube

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/daemon/internal/model/cluster"
)

// rediscover is how often a cluster with no ServiceCIDR API is asked again.
const rediscover = 5 * time.Minute

// ConvertServiceCIDR returns an object's ranges, and an error for the first bad one.
func ConvertServiceCIDR(o *networkingv1.ServiceCIDR) ([]cluster.ServiceRange, error) {
	return serviceRanges(o.Spec.CIDRs, fmt.Sprintf("ServiceCIDR %q", o.Name))
}

func serviceRanges(cidrs []string, origin string) (ranges []cluster.ServiceRange, first error) {
	for _, text := range cidrs {
		p, err := cluster.ParseCIDR(text)
		if first == nil {
			first = err
		}
		if p.IsValid() {
			ranges = append(ranges, cluster.ServiceRange{Prefix: p, Origin: origin})
		}
	}
	return ranges, first
}

// DiscoverServices reads the service ranges once: from ServiceCIDR objects,
// else from kubeadm's ConfigMap, else from the kubernetes Service. watchable
// says that the first way worked.
func (c *Client) DiscoverServices(ctx context.Context) (services cluster.Services, watchable bool, err error) {
	if services, err = c.readKubeadm(ctx); err != nil {
		return services, false, err
	}
	var list networkingv1.ServiceCIDRList
	err = c.Networking.Get().Resource("servicecidrs").Timeout(RequestTimeout).Do(ctx).Into(&list)
	if !isAbsent(err) {
		services.Ranges = nil
		for i := range list.Items {
			ranges, _ := ConvertServiceCIDR(&list.Items[i])
			services.Ranges = append(services.Ranges, ranges...)
		}
		return services, true, err
	}
	if len(services.Ranges) > 0 {
		return services, false, nil
	}
	var service corev1.Service
	err = c.Core.Get().Namespace("default").Resource("services").Name("kubernetes").Timeout(RequestTimeout).Do(ctx).
		Into(&service)
	if err != nil && !isAbsent(err) {
		return services, false, err
	}
	services.Partial = "neither ServiceCIDR objects nor kubeadm's ConfigMap can be read, so at most the kubernetes " +
		"Service's address is known"
	for _, text := range service.Spec.ClusterIPs {
		if a, err := cluster.ParseAddr(text); err == nil {
			services.Ranges = append(services.Ranges, cluster.ServiceRange{
				Prefix: netip.PrefixFrom(a, a.BitLen()), Origin: `Service "kubernetes"`,
			})
		}
	}
	return services, false, nil
}

func isAbsent(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) }

func (c *Client) readKubeadm(ctx context.Context) (services cluster.Services, err error) {
	var configMap corev1.ConfigMap
	err = c.Core.Get().Namespace("kube-system").Resource("configmaps").Name("kubeadm-config").Timeout(RequestTimeout).
		Do(ctx).Into(&configMap)
	if err != nil && !isAbsent(err) {
		return services, err
	}
	var config struct {
		Networking struct{ ServiceSubnet, PodSubnet string }
	}
	// What is absent or unreadable gives no ranges, and the next source is tried.
	_ = yaml.Unmarshal([]byte(configMap.Data["ClusterConfiguration"]), &config)
	services.Ranges, _ = serviceRanges(strings.Split(config.Networking.ServiceSubnet, ","),
		`ConfigMap "kubeadm-config"`)
	pods, _ := serviceRanges(strings.Split(config.Networking.PodSubnet, ","), "")
	for _, r := range pods {
		services.ClusterCIDRs = append(services.ClusterCIDRs, r.Prefix)
	}
	return services, nil
}

func (s Source) followServices(ctx context.Context) {
	report := s.reporter("servicecidrs")
	for pause := time.Duration(0); sleep(ctx, pause); {
		services, watchable, err := s.Client.DiscoverServices(ctx)
		if ctx.Err() != nil {
			return
		}
		switch report(err); {
		case err != nil:
			pause = min(2*pause+200*time.Millisecond, 3*time.Second)
		case watchable:
			s.watchServices(ctx, services.ClusterCIDRs, report)
			return
		default:
			s.Feed.SetServices(services)
			pause = rediscover
		}
	}
}

func (s Source) watchServices(ctx context.Context, clusterCIDRs []netip.Prefix, report func(error)) {
	var byName map[Key]*[]cluster.ServiceRange
	publish := func() {
		services := cluster.Services{ClusterCIDRs: clusterCIDRs}
		keys := slices.SortedFunc(maps.Keys(byName), func(a, b Key) int { return strings.Compare(a.Name, b.Name) })
		for _, key := range keys {
			services.Ranges = append(services.Ranges, *byName[key]...)
		}
		s.Feed.SetServices(services)
	}
	Reader[*networkingv1.ServiceCIDR, []cluster.ServiceRange]{
		Convert: func(o *networkingv1.ServiceCIDR) *[]cluster.ServiceRange {
			ranges, _ := ConvertServiceCIDR(o) // the API server has validated them
			return &ranges
		},
		OnReplace: func(all map[Key]*[]cluster.ServiceRange) {
			byName = all
			publish()
		},
		OnUpdate: func(key Key, ranges *[]cluster.ServiceRange) {
			byName[key] = ranges
			if ranges == nil {
				delete(byName, key)
			}
			publish()
		},
		OnError: report,
	}.Follow(ctx, NewKind[*networkingv1.ServiceCIDR](s.Client.Networking, "servicecidrs"))
}
