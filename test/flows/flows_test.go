package flows

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// The scenarios mostly wait, so they all run at once, each in a namespace of its own.
func TestFlows(t *testing.T) {
	t.Parallel()
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.DualStack))
	allowProxy(c)
	c.Start("--flows", "--service-proxy")
	shared := newScene(t, c)
	var running sync.WaitGroup
	for name, scenario := range map[string]func(tenant){
		"counts":   eachConnectionCountsOnceWithItsBytes,
		"failures": refusedAndUnansweredShow,
		"policy":   policiesAreNamed,
		"names":    outsidePeersHaveTheirNames,
		"suggest":  suggestedPoliciesAdmitWhatWasSeen,
		"isolated": anIsolatedPodsAttemptsShow,
	} {
		running.Go(func() { t.Run(name, func(t *testing.T) { scenario(shared.in(t, name)) }) })
	}
	running.Wait()
}

// allowProxy gives the daemons the rights that --service-proxy needs.
func allowProxy(c *testkit.Cluster) {
	c.API.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: proxy},
  rules: [{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: proxy},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proxy},
  subjects: [{kind: ServiceAccount, name: podway, namespace: kube-system}]}`)
}

// tenant is a scene with a namespace.
type tenant struct {
	scene
	namespace string
}

func (s scene) in(t *testing.T, namespace string) tenant {
	own := *s.Cluster
	own.API = s.API.For(t)
	s.Cluster, s.t = &own, t
	s.API.Create("/api/v1/namespaces", "metadata: {name: "+namespace+"}")
	return tenant{s, namespace}
}

// addingPod is held since a lab's node takes one pod at a time.
var addingPod sync.Mutex

// pod starts APP-5d8f-N of the Deployment APP on node N. Its hostPorts lead to lab.EchoPort.
func (s tenant) pod(app string, node int, hostPorts ...uint16) *lab.Pod {
	var ports []string
	for _, port := range hostPorts {
		ports = append(ports, fmt.Sprintf("{containerPort: %d, hostPort: %d}", lab.EchoPort, port))
	}
	n, name := s.Nodes[node-1], fmt.Sprintf("%s-5d8f-%d", app, node)
	pods := "/api/v1/namespaces/" + s.namespace + "/pods"
	s.API.Create(pods, fmt.Sprintf(`{metadata: {name: %s, labels: {app: %s, pod-template-hash: 5d8f}, ownerReferences:
  [{apiVersion: apps/v1, kind: ReplicaSet, name: %[2]s-5d8f, uid: x, controller: true}]},
  spec: {nodeName: %s, containers: [{name: main, image: none, ports: [%s]}]}}`,
		name, app, n.Name, strings.Join(ports, ",")))
	addingPod.Lock()
	defer addingPod.Unlock()
	pod := n.NewPod(s.namespace + "/" + name)
	for _, port := range hostPorts {
		pod.Runtime.CapabilityArgs = lab.HostPort(port)
	}
	lab.Must(s.t, "adding "+name, pod.Add())
	s.API.Patch(pods+"/"+name+"/status", fmt.Sprintf(`{"status": {"podIP": %q, "podIPs": [{"ip": %[1]q}, {"ip": %q}]}}`,
		pod.Addrs[0], pod.Addrs[1]))
	return pod
}

// service leads port 80 and a NodePort to port 5432 of a pod, and waits until all nodes reach it.
func (s tenant) service(name string, number byte, backend *lab.Pod) netip.Addr {
	clusterIP, nodePort := netip.AddrFrom4([4]byte{10, 96, 0, number}), 30000+uint16(number)
	s.API.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: %s}, spec: {type: NodePort,
  clusterIP: %s, ports: [{name: a, port: 80, nodePort: %d}, {name: b, port: 7, protocol: UDP}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [%s]}],
  metadata: {name: %[1]s, namespace: %[2]s, labels: {kubernetes.io/service-name: %[1]s}},
  ports: [{name: a, port: 5432}, {name: b, port: %[6]d, protocol: UDP}]}`,
		name, s.namespace, clusterIP, nodePort, backend.Addrs[0], lab.EchoPort))
	for _, n := range s.Nodes {
		lab.Eventually(s.t, "the Service works", func() error {
			_, err := n.Reach(lab.UDP, netip.AddrPortFrom(clusterIP, 7), 200*time.Millisecond)
			return err
		})
	}
	return clusterIP
}

func (s tenant) filters(more string) string { return "-n " + s.namespace + " " + more }

func eachConnectionCountsOnceWithItsBytes(s tenant) {
	web, db := s.pod("web", 1), s.pod("db", 3)
	servers := []*lab.Pod{s.pod("cache", 1), s.pod("cache", 2), db}
	for _, server := range servers {
		s.serve(server.Host, 6000)
	}
	s.serve(db.Host, 5432)
	clusterIP := s.service("db", 50, db)
	cmd, host := s.command(nil, "flows", "-n", s.namespace, "--port", "6000", "-f", "-o", "json")
	follower := host.Start(cmd)
	for _, server := range servers {
		for _, addr := range server.Addrs {
			for range 5 {
				s.call(web.Host, addr, 6000)
			}
		}
	}
	const kib = 500
	open := s.dial(web.Host, "tcp", clusterIP, 80)
	s.exchange(open, kib)

	s.expect(nil, s.filters("--port 6000"), verdicts{"allowed": 30})
	s.expect(nil, s.filters("--port 6000 --to fd00::/8"), verdicts{"allowed": 15})
	s.expect(s.Nodes[2], s.filters("--port 6000/tcp --from web"), verdicts{"allowed": 10})
	hasBytes := func(kib int) func([]flow) error {
		return func(flows []flow) error {
			const headers = 6 * 52 // of one exchange's packets, at most
			got, _ := sum(flows)
			if got.Connections != 1 || got.BytesSent < kib<<10 || got.BytesSent > kib<<10+kib*headers ||
				got.BytesReceived < 3*kib<<10 || got.BytesReceived > 3*kib<<10+kib*headers {
				return fmt.Errorf("want one connection with %d KiB sent and %d received", kib, 3*kib)
			}
			return nil
		}
	}
	got := s.until(nil, "--to svc/counts/db --port 80", hasBytes(kib))[0]
	if got.From.Pod.Name != "web-5d8f-1" || got.From.Workload != "web" || got.To.Pod.Name != "db-5d8f-3" ||
		got.To.Pod.Namespace != "counts" || got.Port != 5432 || got.Protocol != "TCP" || got.Service != "counts/db" {
		s.t.Errorf("got %+v", got)
	}
	s.exchange(open, kib)
	s.until(nil, s.filters("--port 5432"), hasBytes(2*kib))
	s.until(s.Nodes[2], s.filters("--port 5432"), hasBytes(2*kib))

	table := s.ctl(nil, "flows", "--from", "counts/web")
	s.want(table, 0, "counts/web counts/cache 6000/TCP - allowed 20")
	if busiest := strings.Split(table.out, "\n")[1]; !strings.Contains(busiest, "5432/TCP") {
		s.t.Errorf("the first row is %q", busiest)
	}
	s.want(s.ctl(nil, "flows", "--to", "counts/dbb"), 1, "counts/dbb")
	s.want(s.ctl(s.Nodes[0], "flows", "-n", "cuonts"), 1, "cuonts")
	s.want(s.ctl(s.Nodes[1], "flows", "--pod", "counts/db", "--port", "1"), 0, "No such flows")
	s.want(s.ctl(s.Nodes[0], "flows", "--verdict", "dropped"), 2, "denied")

	lab.Eventually(s.t, "the follower has each connection once", func() error {
		flows, err := parse(follower.Output())
		if got, _ := sum(flows); got.Connections != 30 {
			return errors.Join(err, fmt.Errorf("it has %d", got.Connections))
		}
		return nil
	})
	const series = `podway_flow_connections_total{from_namespace="counts",to_namespace="counts",verdict="allowed"}`
	if !strings.Contains(s.metrics(s.Nodes[0]), series+" 31\n") || strings.Contains(s.metrics(s.Nodes[2]), series) {
		s.t.Errorf("want %s to be 31 on the client's node alone", series)
	}
}

func (s scene) metrics(n *lab.Node) string {
	response, err := n.HTTP().Get(lab.HealthURL + "/metrics")
	lab.Must(s.t, "reading the metrics", err)
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	return string(page)
}

func refusedAndUnansweredShow(s tenant) {
	web, db := s.pod("web", 2), s.pod("db", 3)
	s.API.Create("/api/v1/namespaces/failures/services",
		"{metadata: {name: empty}, spec: {clusterIP: 10.96.0.52, ports: [{port: 80}]}}")
	db.Run("nft", "add table inet t; add chain inet t in { type filter hook input priority 0; }; "+
		"add rule inet t in th dport 2 drop")
	for _, addr := range db.Addrs {
		s.fail(web.Host, addr, 1)
		s.fail(web.Host, addr, 2)
		for _, port := range []uint16{1, 2, lab.EchoPort} {
			conn := s.dial(web.Host, "udp", addr, port)
			_, _ = conn.Write([]byte("one"))
			_, _ = conn.Write([]byte("two"))
		}
	}
	s.fail(web.Host, netip.MustParseAddr("10.96.0.52"), 80)
	s.fail(web.Host, s.Nodes[1].Addrs[0], 3)

	s.expect(nil, s.filters("--port 2"), verdicts{"unanswered": 4})
	s.expect(nil, s.filters("--port 1"), verdicts{"refused": 4})
	s.expect(nil, s.filters(fmt.Sprint("--port ", lab.EchoPort, "/udp")), verdicts{"allowed": 2})
	s.expect(nil, "--to svc/failures/empty", verdicts{"refused": 1})
	s.expect(nil, s.filters("--to node/node2"), verdicts{"refused": 1})
}

func (s tenant) policy(name, annotations, spec string) {
	s.API.Apply(fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, "+
		"metadata: {name: %s, namespace: %s, annotations: {%s}}, spec: {%s}}", name, s.namespace, annotations, spec))
}

// awaitDrop pings, by UDP, until a node logs a drop.
func (s tenant) awaitDrop(on int, from *lab.Pod, to netip.Addr) {
	lab.Eventually(s.t, "the policy holds", func() error {
		_, _ = from.Reach(lab.UDP, netip.AddrPortFrom(to, lab.EchoPort), 100*time.Millisecond)
		if o := s.ctl(s.Nodes[on-1], "drops", "-o", "json"); !strings.Contains(o.out, `"`+to.String()+`"`) {
			time.Sleep(200 * time.Millisecond)
			return errors.New("no drop is logged")
		}
		return nil
	})
}

func policiesAreNamed(s tenant) {
	web, guest, db, api := s.pod("web", 1), s.pod("guest", 1), s.pod("db", 3), s.pod("api", 2)
	s.serve(db.Host, 5432)
	s.serve(api.Host, 8080)
	s.service("db", 53, db)
	s.policy("db", "", "podSelector: {matchLabels: {app: db}}, "+
		"ingress: [{from: [{podSelector: {matchLabels: {app: web}}}]}]")
	s.policy("trial", `podway.github.io/dry-run: "true"`, "podSelector: {matchLabels: {app: api}}")
	s.policy("quiet", "", "podSelector: {matchLabels: {app: guest}}, policyTypes: [Egress], "+
		"egress: [{to: [{podSelector: {matchLabels: {app: db}}}]}]")
	s.awaitDrop(1, guest, web.Addrs[0])
	s.awaitDrop(2, web, api.Addrs[0])
	s.awaitDrop(3, guest, db.Addrs[0])

	s.call(web.Host, db.Addrs[0], 5432)
	s.call(web.Host, api.Addrs[1], 8080)
	s.fail(guest.Host, db.Addrs[0], 5432)
	s.fail(guest.Host, web.Addrs[1], 81)
	s.fail(s.Nodes[0].Host, db.Addrs[0], 82)
	s.fail(s.Outside, s.Nodes[1].Addrs[0], 30053)

	for _, where := range []*lab.Node{nil, s.Nodes[2]} {
		got := s.expect(where, s.filters("--port 5432 --from guest"), verdicts{"denied": 1})
		if got.Direction != "ingress" || len(got.IsolatedBy) != 1 || got.IsolatedBy[0].Name != "db" {
			s.t.Errorf("got %+v", got)
		}
	}
	if got := s.expect(nil, s.filters("--port 81"), verdicts{"denied": 1}); got.Direction != "egress" {
		s.t.Errorf("got %+v", got)
	}
	s.expect(nil, s.filters("--port 8080"), verdicts{"dry-run": 1})
	got := s.expect(nil, s.filters("--port 5432 --verdict allowed"), verdicts{"allowed": 1})
	if !slices.Equal(got.AllowedBy, []string{"policy/db spec.ingress[0]"}) {
		s.t.Errorf("got %+v", got)
	}
	s.want(s.ctl(nil, "flows", "--pod", "policy/guest"), 0, "denied", "isolated by policy/db")

	// Through the tunnel a node has another address, and the log and the record must agree on who it is.
	for _, where := range []*lab.Node{nil, s.Nodes[2]} {
		s.expect(where, s.filters("--port 82 --from node/node1"), verdicts{"denied": 1})
	}
	if o := s.ctl(nil, "drops", "-n", s.namespace); strings.Count(o.out, " 82/TCP") != 1 {
		s.t.Errorf("want the node's drop once, got:\n%s", o.out)
	}

	// Policy sees the node by which an outside client has entered, so that is what a suggestion must admit.
	outside := "--from " + s.OutsideAddrs[0].String() + " --verdict denied"
	if got := s.expect(nil, s.filters(outside), verdicts{"denied": 1}); got.Via != s.Nodes[1].Addrs[0] {
		s.t.Errorf("got %+v", got)
	}
	suggested := s.ctl(nil, "flows", "--suggest", "--to", "policy/db", "--port", "30053", "--verdict", "denied")
	s.want(suggested, 0, s.Nodes[1].Addrs[0].String()+"/32")
}

func (s scene) lookUp(resolver net.Conn, name string) {
	s.t.Helper()
	_ = resolver.SetDeadline(time.Now().Add(lab.Patience))
	lab.Must(s.t, "looking up "+name, testkit.LookUp(resolver, name))
}

func outsidePeersHaveTheirNames(s tenant) {
	web, other, dns := s.pod("web", 1), s.pod("other", 1), s.pod("dns", 2)
	outside := netip.MustParseAddr("192.168.2.1") // the router
	const odd = "\x1b[2j<b>\"a b\xff.test."
	testkit.ServeDNS(s.t, dns.Host, map[string]netip.Addr{
		"api.example.test.": outside, "pay.example.test.": outside, "tcp.test.": outside, odd: outside,
	})
	s.serve(s.Router, 443)
	s.serve(s.Router, 444)
	resolver := s.dial(web.Host, "udp", dns.Addrs[0], 53)
	s.lookUp(resolver, "API.example.test.")
	s.call(web.Host, outside, 443)
	s.call(other.Host, outside, 443)
	overTCP, careless := s.pod("tcp", 2), s.pod("careless", 2)
	s.lookUp(s.dial(overTCP.Host, "tcp", dns.Addrs[1], 53), "tcp.test.")
	s.call(overTCP.Host, outside, 443)
	s.lookUp(s.dial(careless.Host, "udp", dns.Addrs[0], 53), odd)
	s.call(careless.Host, outside, 443)
	if got := s.expect(nil, s.filters("--to api.example.test"), verdicts{"allowed": 1}); got.To.Address != outside {
		s.t.Errorf("got %+v", got)
	}
	if got := s.expect(nil, s.filters("--from other"), verdicts{"allowed": 1}); got.To.Name != "" {
		s.t.Errorf("a pod that looked nothing up has %+v", got)
	}
	s.expect(nil, s.filters("--to tcp.test"), verdicts{"allowed": 1})
	s.expect(nil, s.filters("--from careless --port 443"), verdicts{"allowed": 1})
	o := s.ctl(nil, "flows", "--from", "careless")
	if !strings.Contains(o.out, "<b>") || strings.Contains(o.out, "\x1b") {
		s.t.Errorf("want the name as text, got %q", o.out)
	}

	// By now the resolver's socket is old enough for the fast path.
	for range 5 {
		s.lookUp(resolver, "api.example.test.")
		time.Sleep(500 * time.Millisecond)
	}
	s.lookUp(resolver, "pay.example.test.")
	s.call(web.Host, outside, 444)
	got := s.expect(nil, s.filters("--to *.example.test --port 444"), verdicts{"allowed": 1})
	if got.To.Name != "pay.example.test" {
		s.t.Errorf("got %+v", got)
	}
}

func suggestedPoliciesAdmitWhatWasSeen(s tenant) {
	web, guest, db := s.pod("web", 1), s.pod("guest", 2), s.pod("db", 3)
	s.serve(db.Host, 5432)
	s.call(web.Host, db.Addrs[0], 5432)
	s.fail(guest.Host, db.Addrs[0], 22)
	s.expect(nil, s.filters(""), verdicts{"allowed": 1, "refused": 1})

	o := s.ctl(nil, "flows", "-n", s.namespace, "--suggest")
	s.want(o, 0, "Left out 1 flow", "- Ingress", "- Egress")
	s.API.Apply(strings.TrimPrefix(o.out, "---\n"))
	s.awaitDrop(3, guest, db.Addrs[0])
	s.awaitDrop(1, web, guest.Addrs[0])
	s.call(s.pod("web", 2).Host, db.Addrs[1], 5432)
	s.fail(guest.Host, db.Addrs[0], 5432)
}

func anIsolatedPodsAttemptsShow(s tenant) {
	web, db := s.pod("web", 2), s.pod("db", 2)
	s.want(s.ctl(s.Nodes[1], "isolate", "isolated/db-5d8f-2"), 0)
	_, _ = s.dial(db.Host, "udp", web.Addrs[0], 9).Write([]byte("out"))
	s.fail(web.Host, db.Addrs[0], 10)
	s.fail(s.pod("guest", 1).Host, db.Addrs[0], 11)
	for _, port := range []string{"9", "10"} {
		if got := s.expect(nil, s.filters("--port "+port), verdicts{"denied": 1}); !got.Isolated {
			s.t.Errorf("got %+v", got)
		}
	}
	s.expect(s.Nodes[1], s.filters("--port 11"), verdicts{"denied": 1})
	s.want(s.ctl(nil, "flows", "--from", "isolated/guest"), 0, "isolate has denied connections to isolated/db-5d8f-2")
}
