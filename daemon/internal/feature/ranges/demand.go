package ranges

import (
	"math"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/attachment"
)

// mostReserve is enough addresses for the seconds that a new range takes.
const mostReserve = 64

// demand asks for a range once the free addresses of a family fall to a quarter of
// the podCIDR's, and offers an empty one back while twice as many stay free without it.
func demand(network *plan.Network, usage map[netip.Prefix]attachment.Usage) (d cluster.Demand) {
	if network.Local.Refusal != "" {
		return d
	}
	for _, own := range network.Self.Ranges {
		v6 := own.Addr().Is6()
		reserve := min((usage[own].Used+usage[own].Free)/4, mostReserve)
		room := func(r netip.Prefix) int64 { return min(usage[r].Free, math.MaxInt32) }
		extras := slices.DeleteFunc(slices.Clone(network.Local.Offered), func(r netip.Prefix) bool {
			return r.Addr().Is6() != v6
		})
		free := room(own)
		for _, r := range extras {
			free += room(r)
		}
		if wanted := network.Self.ListedRanges(v6) + 1; free <= reserve && v6 {
			d.WantsIPv6 = wanted
		} else if free <= reserve {
			d.WantsIPv4 = wanted
		}
		for _, r := range slices.Backward(extras) {
			if usage[r].Used == 0 && free-room(r) > 2*reserve {
				d.Spare = append(d.Spare, r)
				free -= room(r)
			}
		}
	}
	return d
}
