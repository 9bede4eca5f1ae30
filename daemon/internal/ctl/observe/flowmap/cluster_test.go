package flowmap

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

// end makes a pod of "NAMESPACE/WORKLOAD", an outside address, or an outside name.
func end(name string, replica int) status.FlowEnd {
	var e status.FlowEnd
	namespace, workload, isPod := strings.Cut(name, "/")
	address, err := netip.ParseAddr(name)
	switch {
	case isPod:
		e.Address = netip.AddrFrom4([4]byte{10, 244, byte(len(name)), byte(replica + int(name[len(name)-1]))})
		e.Pod = status.Ref{Namespace: namespace, Name: fmt.Sprint(workload, "-", replica)}
		e.Workload, e.Node, e.Labels = workload, "node1", map[string]string{"app": workload}
	case err == nil:
		e.Address = address
	default:
		e.Address, e.Name = netip.AddrFrom4([4]byte{203, 0, 113, byte(len(name))}), name
	}
	return e
}

// flow makes ten connections that ended just now. A quarter of their bytes were sent by the client.
func flow(from, to string, port uint16, bytes uint64) status.Flow {
	return status.Flow{
		Counts: status.Counts{
			Time: time.Now(), First: time.Now(), Connections: 10, BytesSent: bytes / 4, BytesReceived: bytes - bytes/4,
		},
		Identity: status.Identity{
			From: end(from, 0), To: end(to, 0), Protocol: "TCP", Port: port, Verdict: status.Allowed,
		},
	}
}

func failed(verdict status.Verdict, f status.Flow) status.Flow {
	f.Verdict = verdict
	if verdict == status.Denied || verdict == status.DryRun {
		f.Direction, f.IsolatedBy = "ingress", []status.Ref{{Namespace: "shop", Name: "default-deny"}}
	}
	return f
}

// shop has ten workloads. Only the backup is older than an hour.
func shop() []status.Flow {
	second := flow("ingress/traefik", "shop/web", 8080, 300<<20)
	second.To, second.Service = end("shop/web", 1), "shop/web"
	database := flow("shop/orders", "shop/db", 5432, 90<<20)
	database.Service, database.AllowedBy = "shop/db", []string{"shop/db-from-orders spec.ingress[0]"}
	backup := flow("ops/backup", "shop/db", 5432, 2<<30)
	backup.Time = backup.Time.Add(-3 * time.Hour)
	return []status.Flow{
		flow("198.51.100.7", "ingress/traefik", 8443, 600<<20), flow("198.51.100.23", "ingress/traefik", 8443, 40<<20),
		flow("ingress/traefik", "shop/web", 8080, 300<<20), second, database, backup,
		flow("shop/web", "shop/catalog", 8080, 200<<20), flow("shop/web", "shop/orders", 8080, 20<<20),
		flow("shop/web", "shop/cart", 8080, 9<<20), flow("shop/cart", "shop/redis", 6379, 30<<20),
		flow("shop/catalog", "shop/db", 5432, 400<<20), flow("shop/orders", "payments/gateway", 8443, 2<<20),
		flow("payments/gateway", "api.bank.example", 443, 1<<20), flow("shop/web", "kube-system/coredns", 53, 40<<10),
		flow("payments/gateway", "kube-system/coredns", 53, 9<<10),
		failed(status.Denied, flow("shop/web", "shop/db", 5432, 600)),
		failed(status.DryRun, flow("shop/catalog", "cdn.images.example", 443, 5<<20)),
		failed(status.Refused, flow("payments/gateway", "payments/ledger", 9000, 1200)),
	}
}

// company has 300 workloads in 25 namespaces. Each calls earlier ones of its namespace, and some call other namespaces.
func company() (flows []status.Flow) {
	random := rand.New(rand.NewPCG(1, 2))
	teams := strings.Fields("storefront search accounts catalog checkout reviews ads pricing inventory shipping " +
		"billing payments fraud support mail reports analytics media recommendations identity warehouse tax " +
		"ledger streaming storage")
	parts := strings.Fields("api web admin scheduler worker indexer exporter sync queue cache postgres archive")
	traffic := func() uint64 { return 1 << (10 + random.IntN(22)) }
	for i, team := range teams {
		for j, part := range parts {
			name := team + "/" + part
			flows = append(flows, flow(name, "kube-system/coredns", 53, 1<<14))
			for range min(j, 2) {
				caller := team + "/" + parts[random.IntN(min(j, 7))]
				flows = append(flows, flow(caller, name, uint16(8000+j), traffic()))
			}
		}
		for range min(i, 2) {
			caller := teams[max(0, i-1-random.IntN(7))] + "/" + parts[random.IntN(5)]
			flows = append(flows, flow(caller, team+"/api", 8443, traffic()))
		}
		if i%6 == 3 {
			flows = append(flows, failed(status.Denied, flow(teams[i-2]+"/worker", team+"/postgres", 5432, 300)),
				flow(team+"/sync", team+".partner.example", 443, traffic()))
		}
	}
	for i := range 2000 {
		flows = append(flows, flow(fmt.Sprintf("198.18.%d.%d", i/250, i%250), "storefront/api", 8443, traffic()>>8))
	}
	return flows
}

// record is a Source whose flows a test adds.
type record struct {
	mu    sync.Mutex
	flows []status.Flow
	notes []string
	err   error
}

func (r *record) add(flows ...status.Flow) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flows, r.err = append(r.flows, flows...), nil
}

func (r *record) read(ctx context.Context, since time.Time, follow bool, deliver func(status.FlowAnswer)) error {
	for delivered := 0; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		r.mu.Lock()
		news, err := slices.Clone(r.flows[delivered:]), r.err
		r.mu.Unlock()
		if err != nil {
			return err
		}
		delivered += len(news)
		news = slices.DeleteFunc(news, func(f status.Flow) bool { return f.Time.Before(since) })
		deliver(status.FlowAnswer{Flows: news, Notes: r.notes})
		if !follow {
			break
		}
	}
	return nil
}

// serve returns the URL of a live map.
func serve(t *testing.T, r *record) string {
	t.Helper()
	server, err := Map{Source: r.read}.Listen(0)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(t.Context()) }()
	return server.URL()
}
