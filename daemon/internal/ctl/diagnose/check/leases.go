package check

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

// findPodsWithoutLease finds the pods that another network started, or whose lease is lost.
func (g *group) findPodsWithoutLease(ctx context.Context, m *member) {
	const what = "Whether every running pod has a lease: "
	if g.API == nil {
		m.untried = append(m.untried, what+"there is no API server.")
		return
	}
	pods, err := g.podsWithoutLease(ctx, m)
	if err == nil && len(pods) > 0 {
		// A pod that just ended has lost its lease a moment before the API says so.
		pods, err = g.stillWithoutLease(ctx, m, pods)
	}
	if err != nil {
		m.untried = append(m.untried, what+err.Error()+".")
		return
	}
	if len(pods) == 0 {
		return
	}
	m.unleased = slices.Sorted(maps.Keys(pods))
	const most = 5
	var named []string
	for _, name := range m.unleased[:min(len(pods), most)] {
		named = append(named, fmt.Sprintf("%s (%s)", name, pods[name]))
	}
	if len(pods) > most {
		named = append(named, fmt.Sprint(len(pods)-most, " more"))
	}
	m.find(PodWithoutLease, "These pods run on "+m.name+" with no lease from Podway: "+strings.Join(named, ", ")+".",
		"Another network started them, so Podway neither routes to them nor enforces policy on them. Delete them, "+
			"so that they are recreated. \"podwayctl check -o json\" lists them all.")
}

func (g *group) stillWithoutLease(
	ctx context.Context, m *member, before map[string]netip.Addr,
) (map[string]netip.Addr, error) {
	select {
	case <-ctx.Done():
	case <-time.After(g.Timeout):
	}
	pods, err := g.podsWithoutLease(ctx, m)
	maps.DeleteFunc(pods, func(name string, address netip.Addr) bool { return before[name] != address })
	return pods, err
}

// podsWithoutLease returns their addresses by name. It reads the pods first, since a lease comes before its pod runs.
func (g *group) podsWithoutLease(ctx context.Context, m *member) (map[string]netip.Addr, error) {
	pods, err := g.API.PodsWithNetwork(ctx, m.name)
	if err != nil {
		return nil, err
	}
	leases, err := session.Leases.Call(ctx, m.session, session.None{})
	if err != nil {
		return nil, err
	}
	holders := map[netip.Addr]string{}
	for _, lease := range leases {
		for _, address := range lease.Addresses {
			holders[address] = lease.Pod.String()
		}
	}
	missing := map[string]netip.Addr{}
	for _, pod := range pods {
		name := pod.Namespace + "/" + pod.Name
		address, _ := netip.ParseAddr(pod.Status.PodIP)
		// Another network may have used an address that Podway has since given away. Some runtimes name no pod.
		if holder, leased := holders[address]; !leased || holder != name && holder != "" {
			missing[name] = address
		}
	}
	return missing, nil
}
