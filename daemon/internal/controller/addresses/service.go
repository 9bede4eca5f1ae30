package addresses

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/podway/podway/daemon/internal/model/balancer"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/internal/owned"
)

// The annotations, in the order in which they count.
var (
	wantKeys = []string{
		owned.AddressesAnnotation, "metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs",
	}
	shareKeys = []string{"metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip"}
)

// service is what the choice of a LoadBalancer's addresses depends on.
type service struct {
	services.Ref
	uid, version string
	created      int64
	// foreign says that another load balancer's class has it.
	foreign bool
	// families says for each whether it is IPv6. With secondOptional, one is enough.
	families       []bool
	secondOptional bool
	// has are the addresses in its status, and hasOther says that there is more, such as a host name.
	has      []netip.Addr
	hasOther bool
	wants    []netip.Addr
	// badWish is why wants could not be read.
	badWish error

	shareKey, selector string
	local              bool
	ports              []port
}

type port struct {
	protocol corev1.Protocol
	number   int32
}

// event has no service for a Service that is no LoadBalancer.
type event struct {
	ref     services.Ref
	service *service
}

func convert(o *corev1.Service) event {
	ref := services.Ref{Namespace: o.Namespace, Name: o.Name}
	if o.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return event{ref: ref}
	}
	s := &service{
		Ref: ref, uid: string(o.UID), version: o.ResourceVersion, created: o.CreationTimestamp.Unix(),
		foreign:        o.Spec.LoadBalancerClass != nil && !balancer.Serves(*o.Spec.LoadBalancerClass),
		secondOptional: o.Spec.IPFamilyPolicy != nil && *o.Spec.IPFamilyPolicy == corev1.IPFamilyPolicyPreferDualStack,
		local:          o.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
		selector:       labels.Set(o.Spec.Selector).String(),
	}
	for _, family := range o.Spec.IPFamilies {
		s.families = append(s.families, family == corev1.IPv6Protocol)
	}
	for _, p := range o.Spec.Ports {
		s.ports = append(s.ports, port{p.Protocol, p.Port})
	}
	for _, ingress := range o.Status.LoadBalancer.Ingress {
		addr, err := netip.ParseAddr(ingress.IP)
		if err == nil {
			s.has = append(s.has, addr)
		}
		s.hasOther = s.hasOther || err != nil ||
			ingress.IPMode != nil && *ingress.IPMode != corev1.LoadBalancerIPModeVIP
	}
	_, s.shareKey = firstAnnotation(o, shareKeys)
	origin, wish := firstAnnotation(o, wantKeys)
	s.wants, s.badWish = parseWish(cmp.Or(wish, o.Spec.LoadBalancerIP), s.families)
	if s.badWish != nil {
		s.badWish = fmt.Errorf("%s: %w", cmp.Or(origin, "spec.loadBalancerIP"), s.badWish)
	}
	return event{ref, s}
}

func firstAnnotation(o *corev1.Service, keys []string) (key, value string) {
	for _, key := range keys {
		if value := strings.TrimSpace(o.Annotations[key]); value != "" {
			return key, value
		}
	}
	return "", ""
}

func parseWish(text string, families []bool) (addrs []netip.Addr, err error) {
	for entry := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		addr, err := cluster.ParseAddr(entry)
		switch {
		case err != nil:
			return nil, err
		case !slices.Contains(families, addr.Is6()):
			return nil, fmt.Errorf("%s is of a family that the Service lacks", addr)
		case cluster.OfFamily(addrs, addr.Is6()).IsValid():
			return nil, fmt.Errorf("%s is a second address of its family", addr)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

// whyNotShare returns "" if two Services can have one address.
func (s *service) whyNotShare(other *service) string {
	switch {
	case other.foreign:
		return "another load balancer serves that one"
	case s.shareKey == "" || s.shareKey != other.shareKey:
		return "they do not have the same " + shareKeys[0]
	case slices.ContainsFunc(s.ports, func(p port) bool { return slices.Contains(other.ports, p) }):
		return "they have a port in common"
	case (s.local || other.local) && s.selector != other.selector:
		return "with externalTrafficPolicy Local they must select the same pods"
	}
	return ""
}
