package ctl

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/policymodel"
	"github.com/podway/podway/test/testkit"
)

func pods(namespace string) string { return "/api/v1/namespaces/" + namespace + "/pods" }

func policies(namespace string) string {
	return "/apis/networking.k8s.io/v1/namespaces/" + namespace + "/networkpolicies"
}

func encode[T any](value T) string {
	data, _ := json.Marshal(value)
	return string(data)
}

// publish puts a pod's addresses in the API, as kubelet does.
func (c *cluster) publish(namespace, name string, addrs []netip.Addr) {
	c.API.Patch(pods(namespace)+"/"+name+"/status",
		fmt.Sprintf(`{"status": {"podIP": %q, "podIPs": [{"ip": %[1]q}, {"ip": %q}]}}`, addrs[0], addrs[1]))
}

func explainTakesEveryKindOfEnd(c *cluster) {
	c.API.Create("/api/v1/namespaces", "metadata: {name: shop}")
	start := func(name string, n *lab.Node, ports string) *lab.Pod {
		c.API.Create(pods("shop"),
			fmt.Sprintf("{metadata: {name: %s, labels: {app: %[1]s}}, spec: {nodeName: %s, containers: [{name: main, "+
				"image: none, ports: [%s]}]}}", name, n.Name, ports))
		pod := n.AddPod("shop/" + name)
		c.publish("shop", name, pod.Addrs)
		return pod
	}
	web, db := start("web", c.Nodes[0], ""),
		start("db", c.Nodes[2], "{name: sql, containerPort: 5432, hostPort: 15432}")
	c.API.Apply(
		`{apiVersion: v1, kind: Service, metadata: {name: db, namespace: shop},
  spec: {type: NodePort, clusterIP: 10.96.0.50, ports: [{port: 80, nodePort: 30003}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: db-from-web, namespace: shop},
 spec: {podSelector: {matchLabels: {app: db}},
  ingress: [{from: [{podSelector: {matchLabels: {app: web}}}], ports: [{port: sql}]}]}}`)
	defer c.API.Delete(policies("shop") + "/db-from-web")
	c.ctl("explain", "shop/web", "svc/shop/db:80").want(1, "no ready endpoint")
	c.API.Apply(
		fmt.Sprintf(
			`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {name: db, namespace: shop, labels: {kubernetes.io/service-name: db}},
 addressType: IPv4, ports: [{name: "", port: 5432}],
  endpoints: [{addresses: [%s]}, {addresses: [10.244.2.99], conditions: {ready: false}}]}`, db.Addrs[0]))

	c.API.Apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: db, namespace: shop},
  spec: {selector: {matchLabels: {app: db}},
   template: {metadata: {labels: {app: db}}, spec: {containers: [{name: main, image: none}]}}}}`)

	c.ctl("explain", "shop/web", "svc/shop/db:80").
		want(1, "nothing serves the Service shop/db on node1", "Result fails")
	c.Nodes[0].Run("nft", "add table ip kube-proxy") // the cluster with a real proxy is in incident_test.go
	defer c.Nodes[0].Run("nft", "delete table ip kube-proxy")
	const allowed = "Ingress allowed by shop/db-from-web spec.ingress[0]"
	for _, test := range []struct {
		args   string
		status int
		words  []string
	}{
		{"shop/web shop/db:5432", 0, []string{"pod shop/db on node3", "Path vxlan", "not translated", allowed}},
		{"-n shop web db:sql", 0, []string{"TCP port 5432", allowed}},
		{"shop/web shop/db:22", 1, []string{"denied: no ingress rule matches in shop/db-from-web", "Result fails"}},
		{"shop/web shop/db:22", 1, []string{`spec.ingress[0] port: the named port "sql" is TCP 5432 on pod shop/db`}},
		{"shop/web deploy/shop/db:sql", 0, []string{"pod shop/db on node3", allowed}},
		{"-n shop deploy/db web:80", 0, []string{"pod shop/db on node3", "Result passes"}},
		{"shop/web deploy/shop/none:80", 1, []string{"namespace shop", "not found"}},
		{"shop/web svc/shop/db:80", 0, []string{"Service 10.96.0.50:80, shop/db", "TCP port 5432", allowed}},
		{web.Addrs[0].String() + " 10.96.0.50:80", 0,
			[]string{"pod shop/web on node1", "pod shop/db on node3", allowed}},
		{"node/node1 shop/db:5432", 1, []string{"From 10.244.1.1, node node1", "denied", "matches only pods"}},
		{"node/node3 shop/db:22", 0, []string{"Path local", "own node"}},
		{"shop/web node/node2:22", 0, []string{"Path direct", "not translated"}},
		{"shop/web 203.0.113.2:443", 0, []string{"Path outside", "masqueraded to 192.168.1.11"}},
		{"shop/web 10.244.2.99:80", 1, []string{"no pod has it"}},
		{"shop/web 10.96.0.99:80", 1, []string{"in a service range"}},
		{"203.0.113.2 shop/web:80", 0, []string{"needs a route of its own", "no policy stops it"}},
		{"shop/web node/node3:30003", 0, []string{"192.168.2.13:30003, NodePort of shop/db", allowed}},
		{"shop/web node/node3:15432", 0, []string{"HostPort [fd00:2::13]:15432, of pod shop/db", allowed}},
		{"web shop/db:1", 1, []string{"namespace default", `"web" not found`}},
	} {
		c.ctl(append([]string{"explain"}, strings.Fields(test.args)...)...).want(test.status, test.words...)
	}
	c.API.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: odd, namespace: shop},
  spec: {type: NodePort, externalTrafficPolicy: Local, selector: {app: db},
   ports: [{name: a, port: 1, targetPort: 5433, nodePort: 30004}, {name: b, port: 2, targetPort: http}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {name: odd, namespace: shop, labels: {kubernetes.io/service-name: odd}},
  addressType: IPv4, ports: [{name: a, port: 5433}], endpoints: [{addresses: [%s], nodeName: node3}]}`, db.Addrs[0]))
	c.ctl("explain", "shop/web", "svc/shop/odd:1").want(1, "targetPort is 5433", "declares only TCP 5432")
	c.ctl("explain", "shop/web", "svc/shop/odd:2").want(1, `targetPort is "http"`)
	c.ctl("explain", "203.0.113.2", "node/node1:30004").want(1, "Local and no ready endpoint on node1")
	c.API.Patch("/api/v1/namespaces/shop/services/odd",
		`{"spec": {"internalTrafficPolicy": "Local", "selector": {"app": "none"}}}`)
	c.ctl("explain", "shop/web", "svc/shop/odd:1").want(1, "internalTrafficPolicy Local")
	c.ctl("explain", "shop/web", "svc/shop/odd:2").want(1, "app=none matches no pod")
	c.api("explain", "shop/web", "shop/db:5432").want(0, "Path unknown", allowed, "no policy stops it")

	lab.Eventually(c.t, "a denied packet is counted", func() error {
		_, _ = web.Reach(lab.UDP, netip.AddrPortFrom(db.Addrs[0], lab.EchoPort), 50*time.Millisecond)
		if values := scrape(c.t, db.Node); values[`podway_policy_drops_total{direction="ingress"}`] == 0 ||
			values[`podway_policy_isolated_pods{direction="ingress"}`] != 1 {
			return fmt.Errorf("the metrics are %v", values)
		}
		return nil
	})
	c.soon([]string{"check"}, 0, "Passed") // no policy selects the check's pod

	explainNamesWhatMissed(c)
	explainSaysWhatItCannotKnow(c)
}

func explainNamesWhatMissed(c *cluster) {
	c.API.Create(policies("shop"), `{metadata: {name: web}, spec: {podSelector: {matchLabels: {app: web}},
  policyTypes: [Egress], egress: [
   {to: [{ipBlock: {cidr: 10.96.0.0/12}}], ports: [{port: 80}]},
   {to: [{podSelector: {matchLabels: {app: database}}}, {namespaceSelector: {matchLabels: {team: a}}}],
    ports: [{port: http}]}]}}`)
	defer c.API.Delete(policies("shop") + "/web")
	c.ctl("explain", "shop/web", "svc/shop/db:80").want(1,
		"spec.egress[0] peer: ipBlock 10.96.0.0/12 holds the ClusterIP 10.96.0.50, but policy sees the backend",
		"spec.egress[0] port: TCP 5432 is not among TCP 80; policy sees the backend's port",
		"spec.egress[1] peer: podSelector app=database does not match pod shop/db, which has the labels app=db",
		"spec.egress[1] peer: namespaceSelector team=a does not match namespace shop",
		`spec.egress[1] port: pod shop/db has no TCP port named "http"`)
}

func explainSaysWhatItCannotKnow(c *cluster) {
	// Another network started this pod.
	c.API.Create(pods("shop"), "{metadata: {name: old}, spec: {nodeName: node2, containers: [{name: a, image: a}]}}")
	defer c.API.Delete(pods("shop") + "/old")
	c.publish("shop", "old", []netip.Addr{
		netip.MustParseAddr("10.244.2.200"), netip.MustParseAddr("fd00:10:244:2::200"),
	})
	c.ctl("explain", "shop/web", "shop/old:80").want(1, "pod shop/old has no lease", "Result unknown")
	c.ctl("explain", "shop/old", "shop/web:80").want(1, "pod shop/old has no lease", "Result unknown")

	n := c.Nodes[2]
	_ = n.Daemon.Stop(syscall.SIGTERM)
	c.ctl("explain", "shop/web", "shop/db:5432").want(1, "daemon on node3 does not answer", "stale", "Result unknown")
	c.StartDaemon(n)
	c.soon([]string{"explain", "shop/web", "shop/db:5432"}, 0, "Result passes")
}

func TestExplainFailsOnACutPath(t *testing.T) {
	t.Parallel()
	c := fileCluster(t, lab.IPv4)
	c.Start()
	pods := c.AddPods()
	question := []string{"explain", pods[0].Addrs[0].String(), pods[2].Addrs[0].String() + ":80"}
	c.soon(question, 0, "Result passes")
	rule(c.Router, "forward", "udp dport 4789 drop")
	testkit.WaitProblem(t, c.Nodes[0], "node3 is up")
	c.ctl(question...).want(1, "path from node1 to node3 is cut", "Result fails")
}

// party is something that sends or answers, with its name on the command line.
type party struct {
	*lab.Host
	name string
}

type flow struct {
	From, To struct{ Address netip.Addr }
	Path     string
	Seen     netip.Addr
	Passes   bool

	from      party
	transport lab.Transport
	port      uint16
}

// differs sends the flow's packets. A denial can be seen only by waiting, and
// one that wrongly passes does so at once.
func (f flow) differs() error {
	timeout := 300 * time.Millisecond
	if f.Passes {
		timeout = 2 * time.Second
	}
	seen, err := f.from.Reach(f.transport, netip.AddrPortFrom(f.To.Address, f.port), timeout)
	if (err == nil) != f.Passes || f.Passes && seen != f.Seen {
		return fmt.Errorf("explain says %+v, but the packets were seen as %v with the error %v",
			f, seen, err) //nolint:errorlint // it may be nil
	}
	return nil
}

// explainAgreesWithPackets asks about random connections in worlds of random
// policies, and then makes each of them: the verdict and the source must match.
func explainAgreesWithPackets(c *cluster) {
	const worlds, questions = 4, 20
	var parties []party
	var slots []policymodel.Slot
	others := slices.Clone(c.OutsideAddrs)
	for _, n := range []int{0, 0, 0, 1, 2, 2} {
		slots = append(slots, policymodel.Slot{Node: c.Nodes[n].Name})
	}
	for i, object := range policymodel.Random(0, slots, others).Pods {
		n := c.Nodes[slices.IndexFunc(c.Nodes, func(n *lab.Node) bool { return n.Name == object.Spec.NodeName })]
		pod := n.AddPod(object.Namespace + "/" + object.Name)
		slots[i].Addrs, parties = pod.Addrs, append(parties, party{pod.Host, object.Namespace + "/" + object.Name})
	}
	for _, n := range c.Nodes {
		parties, others = append(parties, party{n.Host, "node/" + n.Name}), append(others, n.Addrs...)
	}
	parties = append(parties, party{c.Outside, c.OutsideAddrs[0].String()})
	for _, p := range parties {
		for _, port := range policymodel.Ports {
			p.Serve(uint16(port))
		}
	}
	tally := map[string]int{}
	for seed := range uint64(worlds) {
		remove := c.install(policymodel.Random(seed+1, slots, others))
		random := rand.New(rand.NewPCG(seed, 0))
		var flows []flow
		for range questions {
			from, to := parties[random.IntN(len(parties)-1)], parties[random.IntN(len(parties))]
			// A UDP server answers a node's address from the address of its own choice, so nodes get TCP.
			transport, port := lab.TCP, uint16(policymodel.Ports[random.IntN(len(policymodel.Ports))])
			if random.IntN(2) == 0 && !strings.HasPrefix(to.name, "node/") {
				transport = lab.UDP
			}
			for _, f := range decode[struct{ Flows []flow }](c.ctl("explain", from.name,
				fmt.Sprintf("%s:%d/%s", to.name, port, transport), "-o", "json")).Flows {
				f.from, f.transport, f.port = from, transport, port
				flows = append(flows, f)
				tally[f.Path]++
				tally[fmt.Sprint("passes=", f.Passes)]++
				tally[fmt.Sprint("translated=", f.Seen != f.From.Address)]++
			}
		}
		lab.Eventually(c.t, fmt.Sprint("the packets of seed ", seed, " do as explain says"), func() error {
			return firstDifference(flows)
		})
		remove()
	}
	c.t.Log(tally)
	for _, kind := range []string{
		"local", "direct", "vxlan", "outside", "underlay", "passes=true", "passes=false", "translated=true",
	} {
		if tally[kind] == 0 {
			c.t.Errorf("no flow was %s", kind)
		}
	}
}

func firstDifference(flows []flow) error {
	errs := make([]error, len(flows))
	var sending sync.WaitGroup
	for i, f := range flows {
		sending.Go(func() { errs[i] = f.differs() })
	}
	sending.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return errs[i]
	}
	return nil
}

func (c *cluster) install(world policymodel.World) (remove func()) {
	for _, ns := range world.Namespaces {
		ns.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}
		c.API.Apply(encode(ns))
	}
	for _, pod := range world.Pods {
		c.API.Create(pods(pod.Namespace), encode(pod))
		c.API.Patch(pods(pod.Namespace)+"/"+pod.Name+"/status",
			encode(map[string]corev1.PodStatus{"status": pod.Status}))
	}
	for _, np := range world.Policies {
		c.API.Create(policies(np.Namespace), encode(np))
	}
	return func() {
		for _, np := range world.Policies {
			c.API.Delete(policies(np.Namespace) + "/" + np.Name)
		}
		for _, pod := range world.Pods {
			c.API.Delete(pods(pod.Namespace) + "/" + pod.Name)
		}
	}
}
