package flows

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"pgregory.net/rapid"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/model/workload"
	"github.com/podway/podway/daemon/internal/report/status"
)

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

// The model knows each connection's fate. The ledger sees only what the kernel counts.
func TestEachConnectionAndByteIsInOneEntry(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var got, want [3]uint64
		var gotBytes, wantBytes uint64
		l := ledger{record: func(e entry) {
			got[e.outcome] += e.Connections
			gotBytes += e.Bytes()
			if e.outcome == silent && e.Connections == 0 {
				t.Fatalf("%d bytes are unanswered, but no connection is", e.Bytes())
			}
		}}
		counts := make([]count, 8)
		for range rapid.IntRange(0, 40).Draw(t, "connections") {
			at, fate := rapid.IntRange(0, 6).Draw(t, "interval"), outcome(rapid.IntRange(0, 2).Draw(t, "fate"))
			delay := rapid.IntRange(0, 1).Draw(t, "delay")
			want[fate]++
			counts[at].attempts++
			counts[at].opening += 61
			wantBytes += 61
			if delay > 0 && fate != silent { // the first packet is repeated before the reply comes
				counts[at+1].opening += 61
				wantBytes += 61
			}
			switch reply := &counts[at+delay]; fate {
			case answered:
				reply.answers, reply.late, reply.received = reply.answers+1, reply.late+uint64(delay), reply.received+7
				wantBytes += 7
			case refused:
				reply.refusals, reply.late = reply.refusals+1, reply.late+uint64(delay)
			}
		}
		for i, c := range counts {
			c.first = noon.Add(time.Duration(i) * drainInterval)
			c.last = c.first.Add(time.Duration(rapid.Int64Range(0, int64(drainInterval)).Draw(t, "span")))
			l.add(c)
			l.expire(c.first.Add(drainInterval - patience))
		}
		l.expire(noon.Add(time.Hour))
		if got != want || gotBytes != wantBytes || l.waiting != nil {
			t.Fatalf("got %v and %d bytes, want %v and %d", got, gotBytes, want, wantBytes)
		}
	})
}

func TestAnAddressIsNamedByThePodThatHeldItThen(t *testing.T) {
	addr, d := netip.MustParseAddr("10.244.2.7"), newDirectory("a")
	ranges := []netip.Prefix{netip.MustParsePrefix("10.244.2.0/24")}
	d.setNodes(&cluster.List[*cluster.Node]{{Name: "b", Ranges: ranges}})
	pod := func(name string) *workload.Pod {
		return &workload.Pod{Ref: policy.Ref{Namespace: "shop", Name: name}, Addrs: []netip.Addr{addr}}
	}
	second := func(n int) time.Time { return noon.Add(time.Duration(n) * time.Second) }
	first, next, last := pod("first"), pod("next"), pod("last")
	d.changePod(nil, first, second(0))
	d.changePod(first, nil, second(10))
	d.changePod(nil, next, second(12))
	d.changePod(nil, last, second(20)) // before the API shows that next has gone
	for at, want := range map[int]string{9: "first", 11: "next", 19: "next", 21: "last"} {
		r := routeOf(policy.Flow{Src: addr, Dst: netip.MustParseAddr("192.0.2.1")})
		id := d.describe(entry{route: r, Counts: status.Counts{First: second(at)}})
		if id.From.Pod.Name != want || id.AlsoOn != "b" {
			t.Errorf("at second %d the flow is %+v, want one from %s", at, id, want)
		}
	}
	d.changePod(next, nil, second(22))
	d.changePod(last, nil, second(22))
	d.forget(second(23).Add(linger))
	if len(d.addresses.tenures)+len(d.pods.tenures)+len(d.pods.ended) > 0 {
		t.Errorf("the directory still has %v", d.addresses.tenures)
	}
}

func TestATenantCannotPutItsNameOnAnotherServicesFlows(t *testing.T) {
	d, clusterIP := newDirectory("a"), netip.MustParseAddr("10.96.0.5")
	ports := []services.Port{{Protocol: services.TCP, Port: 80}}
	d.changeService(nil, &services.Service{
		Ref: services.Ref{Namespace: "shop", Name: "db"}, Ports: ports, ClusterIPs: []netip.Addr{clusterIP},
	}, noon)
	d.changeService(nil, &services.Service{
		Ref: services.Ref{Namespace: "guest", Name: "x"}, Ports: ports, ExternalIPs: []netip.Addr{clusterIP},
	}, noon)
	r := route{
		dialled: netip.AddrPortFrom(clusterIP, 80), server: netip.MustParseAddrPort("10.244.1.2:80"),
		protocol: policy.TCP,
	}
	if got := d.service(r, noon.Add(time.Second)); got != "shop/db" {
		t.Errorf("the flow went through %q", got)
	}
}

func TestTheSeriesAreBoundedAndLoseNoConnection(t *testing.T) {
	registry := prometheus.NewRegistry()
	m := newMetrics(registry)
	for i := range 2 * mostCombinations {
		flow := status.Flow{Counts: status.Counts{Time: noon, Connections: 1}}
		flow.From.Pod = status.Ref{Namespace: fmt.Sprint("tenant-", i), Name: "web"}
		m.add(flow)
	}
	gather := func() (series int, connections float64) {
		families, _ := registry.Gather()
		for _, family := range families {
			for _, metric := range family.Metric {
				if family.GetName() == "podway_flow_connections_total" {
					series, connections = series+1, connections+metric.Counter.GetValue()
				}
			}
		}
		return series, connections
	}
	if series, connections := gather(); series != mostCombinations+1 || connections != 2*mostCombinations {
		t.Errorf("%d series count %v connections", series, connections)
	}
	m.forgetIdle(noon.Add(2 * longestIdle))
	if series, _ := gather(); series > 0 {
		t.Errorf("%d idle series are left", series)
	}
}
