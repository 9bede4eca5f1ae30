package explain

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/report/status"
)

// followEgress corrects the way out of a pod whose namespace has an egress address.
func (d *daemons) followEgress(ctx context.Context, f *Flow) {
	if f.From.Kind != Pod || f.Path != Outside {
		return
	}
	node, to := d.of(ctx, f.From.Node).status, f.To.Address
	spared := slices.ContainsFunc(node.NoMasquerade, func(p netip.Prefix) bool { return p.Contains(to) })
	if node.Egress == nil || spared {
		return
	}
	namespace, _, _ := strings.Cut(f.From.Name, "/")
	cutOff := func(format string, args ...any) {
		f.Path, f.Reason, f.Seen = status.NoPath, fmt.Sprintf(format, args...), netip.Addr{}
	}
	for _, r := range node.Egress.Refused {
		if r.Namespace == namespace {
			cutOff("the egress address %.120q of namespace %s is refused: %s", r.Annotation, namespace, r.Reason)
		}
	}
	for _, a := range node.Egress.Addresses {
		switch {
		case !slices.Contains(a.Namespaces, namespace):
			continue
		case a.Address.Is6() != to.Is6():
			cutOff("namespace %s has the egress address %s, and none of this family", namespace, a.Address)
			continue
		case a.Holder == "":
			cutOff("no node holds the egress address %s of namespace %s: %s", a.Address, namespace, a.Reason)
		default:
			f.Path, f.Seen = Outside, a.Address
			f.Reason = fmt.Sprintf("it leaves %s, which holds the egress address %s of namespace %s", a.Holder,
				a.Address, namespace)
			if a.Holder != f.From.Node {
				f.Reason += ", and is tunnelled there from " + f.From.Node
			}
		}
		return
	}
}
