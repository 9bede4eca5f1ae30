package flows

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

var errNoEnd = errors.New("it must be [NAMESPACE/]NAME of a pod, a workload or a Service, svc/[NAMESPACE/]NAME, " +
	"node/NAME, an address, a range or a domain name")

// ParseEnd reads the value of --from or --to. A name with no kind may be any thing that can have that name.
func ParseEnd(text string) (filter status.EndFilter, err error) {
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		addr = addr.Unmap().WithZone("")
		return status.EndFilter{Range: netip.PrefixFrom(addr, addr.BitLen())}, nil
	}
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return status.EndFilter{Range: prefix.Masked()}, nil
	}
	kind, rest, hasSlash := strings.Cut(text, "/")
	switch {
	case strings.Trim(kind, "0123456789.") == "" && (kind == "" || strings.Contains(kind, ".")):
		return filter, errNoEnd // a mistyped address
	case !hasSlash:
		return parseBareName(text)
	case kind == "node" && len(validation.IsDNS1123Subdomain(rest)) == 0:
		filter.Node = rest
	case kind == "svc" || kind == "service":
		filter.Service, err = parseRef(rest)
	case kind == "pod" || kind == "deploy" || kind == "deployment":
		filter.Pod, err = parseRef(rest)
	default:
		filter.Pod, err = parseRef(text)
		filter.Service = filter.Pod
	}
	return filter, err
}

func parseBareName(text string) (filter status.EndFilter, err error) {
	name := string(policy.NewDomain(text))
	if len(validation.IsDNS1123Subdomain(strings.ReplaceAll(strings.TrimPrefix(name, "*."), "_", "x"))) > 0 {
		return filter, errNoEnd
	}
	return status.EndFilter{Name: name, Pod: status.Ref{Name: name}, Service: status.Ref{Name: name}}, nil
}

func parseRef(text string) (ref status.Ref, err error) {
	namespace, name, qualified := strings.Cut(text, "/")
	if !qualified {
		namespace, name = "", text
	}
	if qualified && len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return ref, errNoEnd
	}
	return status.Ref{Namespace: namespace, Name: name}, nil
}

// ParsePort reads PORT or PORT/PROTOCOL.
func ParsePort(text string) (port uint16, protocol string, err error) {
	digits, protocol, hasProtocol := strings.Cut(strings.ToUpper(text), "/")
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || number == 0 || hasProtocol && protocol != "TCP" && protocol != "UDP" && protocol != "SCTP" {
		return 0, "", errors.New("it must be a port from 1 to 65535, as in 443 or 53/udp")
	}
	return uint16(number), protocol, nil
}
