package flowmap

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/report/status"
)

func summed(answers ...[]status.Flow) (View, *Snapshot) {
	sum, snapshot := newSummary(nil), newSnapshot(nil, Span{})
	var view View
	for _, flows := range answers {
		sum.add(status.FlowAnswer{Flows: flows})
		view = sum.view(snapshot)
	}
	return view, snapshot
}

func (v View) link(t *testing.T, from, to string) Link {
	t.Helper()
	i := slices.IndexFunc(v.Links, func(l Link) bool { return l.From == from && l.To == to })
	if i < 0 {
		t.Fatalf("there is no link from %s to %s", from, to)
	}
	return v.Links[i]
}

func (v View) end(t *testing.T, id string) End {
	t.Helper()
	i := slices.IndexFunc(v.Ends, func(e End) bool { return e.ID == id })
	if i < 0 {
		t.Fatalf("there is no end %s", id)
	}
	return v.Ends[i]
}

func TestNoByteIsLostOrCountedTwice(t *testing.T) {
	flows := company()
	view, _ := summed(flows[:500], flows[500:])
	var want status.Counts
	for _, f := range flows {
		want.Add(f.Counts)
	}
	var got Traffic
	for _, link := range view.Links {
		got = Traffic{got.Connections + link.Connections, got.Sent + link.Sent, got.Received + link.Received}
	}
	if got != trafficOf(want) {
		t.Errorf("the links have %+v, and the flows %+v", got, trafficOf(want))
	}
}

func TestPodsAreSummedByWorkload(t *testing.T) {
	view, _ := summed(shop())
	if web := view.end(t, "shop/web"); !slices.Equal(web.Members, []string{"web-0", "web-1"}) {
		t.Errorf("got %+v", web)
	}
	if link := view.link(t, "ingress/traefik", "shop/web"); link.Connections != 20 || link.DNS {
		t.Errorf("got %+v", link)
	}
	if link := view.link(t, "shop/web", "kube-system/coredns"); !link.DNS {
		t.Errorf("got %+v", link)
	}
	want := portKey{Port: "5432/TCP", Verdict: status.Denied, Policy: "isolated by shop/default-deny"}
	if link := view.link(t, "shop/web", "shop/db"); link.Ports[0].portKey != want {
		t.Errorf("got %+v", link)
	}
}

func TestDeniedDNSIsNeverHidden(t *testing.T) {
	view, _ := summed([]status.Flow{failed(status.Denied, flow("shop/web", "kube-system/coredns", 53, 60))})
	if view.Links[0].DNS {
		t.Error("the filter for DNS would hide the link")
	}
}

func TestCrowdsAndScansStaySmall(t *testing.T) {
	flows := []status.Flow{failed(status.Denied, flow("192.0.2.66", "shop/web", 22, 60))}
	for i := range 5000 {
		flows = append(flows, flow(fmt.Sprintf("198.18.%d.%d", i/250, i%250), "shop/web", 443, uint64(1000+i)),
			failed(status.Refused, flow("shop/web", "shop/db", uint16(1+i), 60)))
	}
	view, snapshot := summed(flows)
	view.link(t, "Outside clients/192.0.2.66", "shop/web")
	view.link(t, "Outside clients/198.18.19.249", "shop/web") // the busiest
	if others := view.end(t, "Outside clients/"); others.MemberCount != 5000-mostOutside {
		t.Errorf("%d clients have no card of their own", others.MemberCount)
	}
	scan := view.link(t, "shop/web", "shop/db")
	if len(scan.Ports) != mostPorts || scan.MorePorts != 5000-mostPorts {
		t.Errorf("the scan has %d ports and %d more", len(scan.Ports), scan.MorePorts)
	}
	if text := snapshot.Suggestions[scan.Suggestion]; !strings.Contains(text, "too many") {
		t.Errorf("the scan's policy is %.200s", text)
	}
}

func TestSuggestionsAdmitWhatTheySay(t *testing.T) {
	view, snapshot := summed(shop(), []status.Flow{flow("shop/cart", "shop/db", 6432, 100)})
	for _, c := range []struct {
		what       string
		index      int
		has, lacks []string
	}{
		{"the database", view.end(t, "shop/db").Suggestion,
			[]string{"app: orders", "app: catalog", "port: 5432", "port: 6432"}, []string{"app: web", "Egress"}},
		{"the denied line", view.link(t, "shop/web", "shop/db").Suggestion,
			[]string{"app: web", "app: db", "port: 5432"}, []string{"app: orders", "Egress"}},
	} {
		text := snapshot.Suggestions[c.index]
		contains := func(part string) bool { return strings.Contains(text, part) }
		if slices.ContainsFunc(c.lacks, contains) || len(slices.DeleteFunc(c.has, contains)) > 0 {
			t.Errorf("the policy for %s is:\n%s", c.what, text)
		}
	}
}
