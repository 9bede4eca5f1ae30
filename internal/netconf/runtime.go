package netconf

import (
	"fmt"
	"math"
	"net/netip"
	"strings"

	"github.com/podway/podway/internal/owned"
)

// Pod is the Kubernetes pod behind a call. Runtimes may leave any field out.
type Pod struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	UID       string `json:"uid,omitempty"`
}

// String returns namespace/name, or nothing for an unknown pod.
func (p Pod) String() string {
	if p.Name == "" {
		return ""
	}
	return p.Namespace + "/" + p.Name
}

// Args is what the plugins use of CNI_ARGS.
type Args struct {
	Pod Pod
	ips string
}

// ParseArgs ignores what it does not know, since every plugin of a chain gets the same text.
func ParseArgs(text string) Args {
	var args Args
	for pair := range strings.SplitSeq(text, ";") {
		switch key, val, _ := strings.Cut(pair, "="); key {
		case "K8S_POD_NAMESPACE":
			args.Pod.Namespace = val
		case "K8S_POD_NAME":
			args.Pod.Name = val
		case "K8S_POD_UID":
			args.Pod.UID = val
		case "IP":
			args.ips = val
		}
	}
	return args
}

// parseWanted takes the first of the three places that the CNI conventions name, and else the pod's annotation.
func parseWanted(root value, args Args) []netip.Addr {
	items := root.key("runtimeConfig").key("ips").shortList(maxPools)
	if len(items) == 0 {
		items = root.key("args").key("cni").key("ips").shortList(maxPools)
	}
	if len(items) == 0 && args.ips != "" {
		for text := range strings.SplitSeq(args.ips, ",") {
			items = append(items, value{"IP in CNI_ARGS", text, root.err})
		}
	}
	annotation := root.key("runtimeConfig").key(owned.PodAnnotationsCapability).key(owned.AddressesAnnotation)
	if len(items) == 0 && annotation.isSet() {
		for text := range strings.SplitSeq(annotation.text(), ",") {
			if strings.TrimSpace(text) != "" {
				items = append(items, value{"the pod's annotation " + owned.AddressesAnnotation, text, root.err})
			}
		}
	}
	var addrs []netip.Addr
	for _, item := range items {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(item.text())); err == nil {
			addrs = append(addrs, prefix.Addr().Unmap())
		} else if addr := item.addr(); addr.IsValid() {
			addrs = append(addrs, addr)
		} else {
			item.failf("it must be an IP address")
		}
	}
	return addrs
}

// Protocol is a transport protocol with ports.
type Protocol string

// The protocols of a HostPort.
const (
	TCP  Protocol = "tcp"
	UDP  Protocol = "udp"
	SCTP Protocol = "sctp"
)

// Number returns the IP protocol number, or 0 for an unknown protocol.
func (p Protocol) Number() uint8 {
	switch p {
	case TCP:
		return 6
	case UDP:
		return 17
	case SCTP:
		return 132
	}
	return 0
}

// HostPort maps a port of the node to a port of the pod.
type HostPort struct {
	Protocol Protocol `json:"protocol"`
	// HostIP is zero for every address of the node, and 0.0.0.0 or :: for every one of that family.
	HostIP        netip.Addr `json:"hostIP,omitzero"`
	HostPort      uint16     `json:"hostPort"`
	ContainerPort uint16     `json:"containerPort"`
}

// String describes the node's side of the mapping.
func (h HostPort) String() string {
	if h.HostIP.IsValid() {
		return fmt.Sprintf("%s/%s", netip.AddrPortFrom(h.HostIP, h.HostPort), h.Protocol)
	}
	return fmt.Sprintf("%d/%s", h.HostPort, h.Protocol)
}

func parseHostPorts(v value) []HostPort {
	var ports []HostPort
	for _, item := range v.list() {
		port := func(name string) uint16 {
			if !item.key(name).isSet() {
				item.key(name).failf("a mapping needs both ports")
			}
			return uint16(item.key(name).number(1, math.MaxUint16))
		}
		h := HostPort{
			Protocol:      Protocol(strings.ToLower(strings.TrimSpace(item.key("protocol").text()))),
			HostIP:        item.key("hostIP").addr(),
			HostPort:      port("hostPort"),
			ContainerPort: port("containerPort"),
		}
		if h.Protocol == "" {
			h.Protocol = TCP
		}
		if h.Protocol.Number() == 0 {
			item.key("protocol").failf("it must be tcp, udp or sctp")
		}
		ports = append(ports, h)
	}
	return ports
}

// Limit is a token bucket, in bits per second and bits. A zero Rate is no
// limit, and a zero Burst is chosen from the rate.
type Limit struct {
	Rate  uint64 `json:"rate"`
	Burst uint64 `json:"burst,omitempty"`
}

// Bandwidth limits what a pod receives (Ingress) and sends (Egress).
type Bandwidth struct {
	Ingress Limit `json:"ingress,omitzero"`
	Egress  Limit `json:"egress,omitzero"`
}

// IsZero reports whether nothing is limited.
func (b Bandwidth) IsZero() bool { return b == Bandwidth{} }

func parseBandwidth(v value) Bandwidth {
	limit := func(direction string) Limit {
		rate := v.key(direction + "Rate")
		l := Limit{rate.number(0, math.MaxInt64), v.key(direction+"Burst").number(0, math.MaxUint64)}
		if l.Rate > 0 && l.Rate < 1000 {
			rate.failf("it is in bits per second, and must be at least 1000")
		}
		// Kubernetes has no burst setting, so runtimes pass the largest number
		// they know. Taken at its word, that lifts the limit for minutes.
		if l.Burst >= math.MaxInt32 || l.Rate == 0 {
			l.Burst = 0
		}
		return l
	}
	return Bandwidth{limit("ingress"), limit("egress")}
}
