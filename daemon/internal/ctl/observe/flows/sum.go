package flows

import (
	"cmp"
	"slices"

	"github.com/podway/podway/daemon/internal/report/status"
)

// Between is what the flows in one Sum share. Its ends are named as status.FlowEnd.Group does.
type Between struct {
	From, To, Service, Protocol string
	Port                        uint16
	Verdict                     status.Verdict
	Policy                      string
}

// Sum is the flows between two workloads, to one port.
type Sum struct {
	Between
	status.Counts
}

// ByWorkload sums flows, and puts the busiest first.
func ByWorkload(flows []status.Flow) (sums []Sum) {
	places := map[Between]int{}
	for i := range flows {
		f := &flows[i]
		key := Between{f.From.Group(), f.To.Group(), f.Service, f.Protocol, f.Port, f.Verdict, f.Policy()}
		place, exists := places[key]
		if !exists {
			place = len(sums)
			places[key] = place
			sums = append(sums, Sum{Between: key})
		}
		sums[place].Add(f.Counts)
	}
	slices.SortFunc(sums, func(a, b Sum) int {
		if order := cmp.Or(cmp.Compare(b.Bytes(), a.Bytes()), cmp.Compare(b.Connections, a.Connections)); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To), cmp.Compare(a.Port, b.Port))
	})
	return sums
}
