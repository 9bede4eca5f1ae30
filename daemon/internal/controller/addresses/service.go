package addresses

import (
	"bytes"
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
	poolKeys  = []string{"metallb.io/address-pool", "metallb.universe.tf/address-pool"}
)

// fieldManager is the name under which the API server records what this package writes.
const fieldManager = "podway"

// service is what the choice of a LoadBalancer's addresses depends on.
type service struct {
	services.Ref
	uid, version string
	// created and edited are in Unix seconds. A write to the status is no edit.
	created, edited int64
	// foreign says that another load balancer's class has it.
	foreign bool
	// families says for each whether it is IPv6. With secondOptional, one is enough.
	families       []bool
	secondOptional bool
	// has are the addresses in its status, and hasOther says that there is more, such as a host name.
	has      []netip.Addr
	hasOther bool
	// otherWriter is the field manager that wrote the addresses, unless that is Podway.
	otherWriter string
	restored    restored
	wants       []netip.Addr
	// badWish is why wants could not be read.
	badWish error
	// pool is the MetalLB address pool that it asks for.
	pool string
	sharing
}

// sharing is what decides whether two Services can have one address.
type sharing struct {
	shareKey, selector string
	local              bool
	ports              []port
}

func (s sharing) equal(other sharing) bool {
	return s.shareKey == other.shareKey && s.selector == other.selector && s.local == other.local &&
		slices.Equal(s.ports, other.ports)
}

type port struct {
	protocol corev1.Protocol
	number   int32
}

// convert returns nil for a Service that is no LoadBalancer.
func convert(o *corev1.Service) *service {
	ref := services.Ref{Namespace: o.Namespace, Name: o.Name}
	if o.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return nil
	}
	s := &service{
		Ref: ref, uid: string(o.UID), version: o.ResourceVersion, created: o.CreationTimestamp.Unix(),
		foreign:        o.Spec.LoadBalancerClass != nil && !balancer.Serves(*o.Spec.LoadBalancerClass),
		secondOptional: o.Spec.IPFamilyPolicy != nil && *o.Spec.IPFamilyPolicy == corev1.IPFamilyPolicyPreferDualStack,
		sharing: sharing{
			local:    o.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
			selector: labels.Set(o.Spec.Selector).String(),
		},
	}
	s.edited, s.otherWriter = readManagedFields(o)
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
	s.restored = readRestored(o, s.families)
	_, s.shareKey = firstAnnotation(o, shareKeys)
	_, s.pool = firstAnnotation(o, poolKeys)
	origin, wish := firstAnnotation(o, wantKeys)
	s.wants, s.badWish = parseWish(cmp.Or(wish, o.Spec.LoadBalancerIP), s.families)
	if s.badWish != nil {
		s.badWish = fmt.Errorf("%s: %w", cmp.Or(origin, "spec.loadBalancerIP"), s.badWish)
	}
	return s
}

func readManagedFields(o *corev1.Service) (edited int64, otherWriter string) {
	edited = o.CreationTimestamp.Unix()
	for _, entry := range o.ManagedFields {
		if entry.Subresource == "" && entry.Time != nil {
			edited = max(edited, entry.Time.Unix())
		}
		wroteAddresses := entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:ingress"`))
		if entry.Subresource == "status" && wroteAddresses && entry.Manager != fieldManager {
			otherWriter = entry.Manager
		}
	}
	return edited, otherWriter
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

// localAcrossNamespaces is true where one namespace's pods would decide which nodes may serve another's Service.
func (s *service) localAcrossNamespaces(other *service) bool {
	return (s.local || other.local) && s.Namespace != other.Namespace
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
	case s.localAcrossNamespaces(other):
		return "with externalTrafficPolicy Local they must be in one namespace"
	case (s.local || other.local) && s.selector != other.selector:
		return "with externalTrafficPolicy Local they must select the same pods"
	}
	return ""
}
