package explain

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/podway/podway/daemon/internal/model/policy"
)

// Kind is what an end of a connection is.
type Kind string

// The kinds.
const (
	Pod     Kind = "pod"
	Node    Kind = "node"
	Service Kind = "service"
	// Deployment stands for its pods, and is never the kind of an End.
	Deployment Kind = "deployment"
	// Domain is a name in DNS. It stands for its addresses, and is never the kind of an End.
	Domain Kind = "domain"
	// Address is one that nothing in the cluster has.
	Address Kind = "address"
)

var (
	kinds = map[string]Kind{
		"pod": Pod, "pods": Pod, "po": Pod, "node": Node, "nodes": Node, "no": Node, "service": Service,
		"services": Service, "svc": Service, "deploy": Deployment, "deployment": Deployment, "deployments": Deployment,
	}
	protocols = map[corev1.Protocol]policy.Protocol{
		corev1.ProtocolTCP: policy.TCP, corev1.ProtocolUDP: policy.UDP, corev1.ProtocolSCTP: policy.SCTP,
	}
)

// Name is an end as a person wrote it. Namespace may be empty.
type Name struct {
	Kind Kind
	policy.Ref
	Addr netip.Addr
}

// mayBeDomain reports whether a pod's name, if no pod has it, is to be looked up in DNS.
func (n Name) mayBeDomain() bool { return n.Kind == Pod && n.Namespace == "" && isDomain(n.Name) }

// isDomain is false for a mistyped address, whose last label is a number.
func isDomain(text string) bool {
	dot := strings.LastIndexByte(text, '.')
	return dot > 0 && strings.Trim(text[dot+1:], "0123456789") != "" && len(validation.IsDNS1123Subdomain(text)) == 0
}

// Question is a connection to explain.
type Question struct {
	From, To Name
	Protocol corev1.Protocol
	// PortName is set instead of Port if the port was given by name.
	Port     uint16
	PortName string
}

// Parse reads SOURCE and DESTINATION:PORT[/PROTOCOL].
func Parse(source, destination string) (q Question, err error) {
	if q.From, err = parseName(source); err != nil {
		return q, err
	}
	if q.From.Kind == Service {
		return q, fmt.Errorf("%q is a Service, which sends nothing; name one of its pods", source)
	}
	if q.From.Kind == Domain {
		return q, fmt.Errorf("%q is a domain name, which can only be the destination", source)
	}
	colon := strings.LastIndexByte(destination, ':')
	if colon < 0 || strings.Count(destination, ":") > 1 && !strings.HasSuffix(destination[:colon], "]") {
		return q, fmt.Errorf("%q has no port; write it as web:80, svc/kube-system/kube-dns:53/udp or [fd00::1]:443",
			destination)
	}
	if q.To, err = parseName(destination[:colon]); err != nil {
		return q, err
	}
	port, protocol, given := strings.Cut(destination[colon+1:], "/")
	q.Protocol = corev1.ProtocolTCP
	if given {
		q.Protocol = corev1.Protocol(strings.ToUpper(protocol))
	}
	if _, ok := protocols[q.Protocol]; !ok {
		return q, fmt.Errorf("the protocol is %q, and must be tcp, udp or sctp", protocol)
	}
	if number, err := strconv.ParseUint(port, 10, 16); err == nil && number > 0 {
		q.Port = uint16(number)
		return q, nil
	}
	q.PortName = port
	if len(validation.IsDNS1035Label(port)) > 0 {
		return q, fmt.Errorf("the port is %q, and must be from 1 to 65535 or a port's name", port)
	}
	return q, nil
}

func parseName(text string) (Name, error) {
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil && addr.Zone() == "" {
		return Name{Kind: Address, Addr: addr.Unmap()}, nil
	}
	// No pod's name has a capital letter or a final dot.
	if domain := string(policy.NewDomain(text)); domain != text && isDomain(domain) {
		return Name{Kind: Domain, Ref: policy.Ref{Name: domain}}, nil
	}
	n, parts := Name{Kind: Pod}, strings.Split(text, "/")
	if kind, ok := kinds[parts[0]]; ok && len(parts) > 1 {
		n.Kind, parts = kind, parts[1:]
	}
	if len(parts) == 2 && n.Kind != Node && len(validation.IsDNS1123Label(parts[0])) == 0 {
		n.Namespace, parts = parts[0], parts[1:]
	}
	n.Name = parts[0]
	if len(parts) > 1 || len(validation.IsDNS1123Subdomain(n.Name)) > 0 {
		return n, fmt.Errorf("%q is none of: an address, a domain name, [pod/][NAMESPACE/]NAME, "+
			"deploy/[NAMESPACE/]NAME, node/NAME, svc/[NAMESPACE/]NAME", text)
	}
	return n, nil
}
