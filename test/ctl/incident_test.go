package ctl

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

const (
	dbClusterIP, dbBalancer, dbExternal = "10.96.0.50", "198.51.100.7", "198.51.100.8"
	dbNodePort, dbHostPort              = 30007, 17007
)

// shop is a cluster with Podway's proxy and ClusterNetworkPolicy. The pod db, on the third node, is behind
// every kind of address. web and guest are on the first node, and cluster DNS on the second.
type shop struct {
	*cluster
	web, guest, db *lab.Pod
}

func TestWithServicesAndClusterPolicies(t *testing.T) {
	t.Parallel()
	c := apiCluster(t, lab.IPv4)
	c.API.Create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", read(t, testkit.Path("policy-definition")))
	c.API.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: proxy},
  rules: [{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: proxy},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proxy},
  subjects: [{kind: ServiceAccount, name: podway, namespace: kube-system}]}`)
	lab.Eventually(t, "the API serves ClusterNetworkPolicies", func() error {
		_, err := c.API.Request(http.MethodGet, clusterPolicies, "", "")
		return err
	})
	c.Start("--service-proxy")
	c.settle()
	c.API.Create("/api/v1/namespaces", "metadata: {name: shop}")
	shared := shop{web: c.runPod(0, "shop", "web", nil), guest: c.runPod(0, "shop", "guest", nil)}
	shared.db = c.runPod(2, "shop", "db", lab.HostPort(dbHostPort))
	c.exposeDB(shared.db)

	for _, scenario := range []struct {
		name string
		run  func(shop)
	}{
		{"DisconnectEndsWhatAPolicyWouldRefuse", disconnectEndsWhatAPolicyWouldRefuse},
		{"ExplainFollowsEveryWayIn", explainFollowsEveryWayIn},
		{"ExplainTakesADomainName", explainTakesADomainName},
		{"CheckNamesAClusterWideDeny", checkNamesAClusterWideDeny},
		{"MisspeltDryRunGetsAnEvent", misspeltDryRunGetsAnEvent},
		{"IsolationIsShown", isolationIsShown},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			s := shared
			s.cluster = &cluster{c.Cluster, t, c.reach}
			scenario.run(s)
		})
	}
}

const clusterPolicies = "/apis/policy.networking.k8s.io/v1alpha2/clusternetworkpolicies"

// runPod does what the scheduler and a kubelet do.
func (c *cluster) runPod(node int, namespace, name string, capabilities map[string]any) *lab.Pod {
	n, ports := c.Nodes[node], ""
	if capabilities != nil {
		ports = fmt.Sprintf("{containerPort: %d, hostPort: %d}", lab.EchoPort, dbHostPort)
	}
	c.API.Create(pods(namespace), fmt.Sprintf("{metadata: {name: %s, labels: {app: %[1]s}}, spec: {nodeName: %s, "+
		"containers: [{name: main, image: none, ports: [%s]}]}}", name, n.Name, ports))
	return c.startPod(n, namespace, name, capabilities)
}

func (c *cluster) startPod(n *lab.Node, namespace, name string, capabilities map[string]any) *lab.Pod {
	path := pods(namespace) + "/" + name
	pod := n.NewPod(namespace + "/" + name)
	pod.Runtime.CapabilityArgs = capabilities
	uid := testkit.Get[corev1.Pod](c.API, path).UID
	pod.Runtime.Args = append(pod.Runtime.Args, [2]string{"K8S_POD_UID", string(uid)})
	lab.Must(c.t, "adding "+name, pod.Add())
	c.API.Patch(path+"/status", fmt.Sprintf(`{"status": {"podIP": %q, "podIPs": [{"ip": %[1]q}]}}`, pod.Addrs[0]))
	return pod
}

func (c *cluster) exposeDB(db *lab.Pod) {
	c.API.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: db, namespace: shop},
  spec: {type: LoadBalancer, clusterIP: %s, externalIPs: [%s],
   ports: [{name: tcp, port: 80, nodePort: %d}, {name: udp, port: 80, protocol: UDP}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
  metadata: {name: db, namespace: shop, labels: {kubernetes.io/service-name: db}},
  ports: [{name: tcp, port: %d}, {name: udp, port: %[4]d, protocol: UDP}],
  endpoints: [{addresses: [%s], nodeName: node3}]}`, dbClusterIP, dbExternal, dbNodePort, lab.EchoPort, db.Addrs[0]))
	c.API.Patch("/api/v1/namespaces/shop/services/db/status",
		fmt.Sprintf(`{"status": {"loadBalancer": {"ingress": [{"ip": %q}]}}}`, dbBalancer))
}

// waysToDB returns every TCP address that leads to db.
func (s shop) waysToDB() []netip.AddrPort {
	return []netip.AddrPort{
		netip.AddrPortFrom(s.db.Addrs[0], lab.EchoPort), netip.MustParseAddrPort(dbClusterIP + ":80"),
		netip.MustParseAddrPort(dbBalancer + ":80"), netip.MustParseAddrPort(dbExternal + ":80"),
		netip.AddrPortFrom(s.Nodes[0].Addrs[0], dbNodePort), netip.AddrPortFrom(s.Nodes[1].Addrs[0], dbNodePort),
		netip.AddrPortFrom(s.Nodes[2].Addrs[0], dbHostPort),
	}
}

// clusterPolicy adds an Admin policy until the scenario ends.
func (s shop) clusterPolicy(name, spec string) {
	s.API.Create(clusterPolicies, fmt.Sprintf("{apiVersion: policy.networking.k8s.io/v1alpha2, "+
		"kind: ClusterNetworkPolicy, metadata: {name: %s}, spec: {tier: Admin, priority: 1, %s}}", name, spec))
	s.t.Cleanup(func() { s.API.Delete(clusterPolicies + "/" + name) })
}

func podsLabelled(app string) string {
	return "pods: {namespaceSelector: {}, podSelector: {matchLabels: {app: " + app + "}}}"
}

func (s shop) denyGuest() {
	s.clusterPolicy("no-guests", fmt.Sprintf("subject: {%s}, ingress: [{action: Deny, from: [{%s}]}]",
		podsLabelled("db"), podsLabelled("guest")))
}

func (s shop) dial(from *lab.Pod, transport lab.Transport, to netip.AddrPort) (session *lab.Session) {
	lab.Eventually(s.t, fmt.Sprint(from.Name, " reaches ", to), func() (err error) {
		session, err = from.Dial(transport, to, time.Second)
		return err
	})
	s.t.Cleanup(func() { _ = session.Close() })
	lab.Must(s.t, "using the connection", session.Exchange(lab.Patience))
	return session
}

func disconnectEndsWhatAPolicyWouldRefuse(s shop) {
	var allowed, refused []*lab.Session
	for _, to := range s.waysToDB() {
		allowed, refused = append(allowed, s.dial(s.web, lab.TCP, to)), append(refused, s.dial(s.guest, lab.TCP, to))
	}
	datagrams := s.dial(s.guest, lab.UDP, s.waysToDB()[1])
	s.ctl("disconnect").want(0, "allow every open connection")

	s.denyGuest()
	s.soon([]string{"disconnect", "--dry-run"}, 1, "node3 ingress shop/guest shop/db 7007/TCP", dbClusterIP+":80",
		"node1 ingress shop/guest shop/db 7007/UDP")
	s.ctl("disconnect", "--pod", "shop/web").want(0, "allow every open connection")
	s.ctl("disconnect", "-n", "shpo").want(1, "no pod or namespace", "shpo")
	s.ctl("disconnect", "-n", "").want(2, "--namespace is empty")
	s.ctl("disconnect", "--all", "--node", "node1").want(2)
	for _, session := range append(refused, datagrams) {
		lab.Must(s.t, "a connection outlives the policy, and a dry run", session.Exchange(lab.Patience))
	}

	s.ctl("disconnect", "-n", "shop").want(0, "These connections are ended")
	for _, session := range refused {
		err := session.Exchange(lab.Patience)
		if !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
			s.t.Errorf("the connection to %s was not reset: %v", session.RemoteAddr(), err)
		}
	}
	if err := datagrams.Exchange(200 * time.Millisecond); err == nil {
		s.t.Error("the UDP flow goes on")
	}
	s.Nodes[0].Run("nft", "delete table inet "+owned.DisconnectTable)
	lab.Eventually(s.t, "the table is restored", func() error {
		_, err := s.Nodes[0].Try("nft", "list table inet "+owned.DisconnectTable)
		return err
	})
	for _, session := range allowed {
		lab.Must(s.t, "an allowed connection", session.Exchange(lab.Patience))
	}
	s.ctl("disconnect", "--dry-run").want(0)
}

func explainFollowsEveryWayIn(s shop) {
	s.denyGuest()
	for _, to := range s.waysToDB() {
		s.soon([]string{"explain", "shop/web", to.String()}, 0, "pod shop/db on node3, TCP port 7007",
			"Source not translated", "Result passes")
		s.ctl("explain", "shop/guest", to.String()).want(1, "denied by Admin ClusterNetworkPolicy no-guests")
		lab.Eventually(s.t, "the packets do as explain says", func() error {
			if seen, err := s.web.Reach(lab.TCP, to, time.Second); seen != s.web.Addrs[0] {
				return fmt.Errorf("through %s db sees %s: %w", to, seen, err)
			}
			return nil
		})
	}
	s.ctl("explain", "shop/web", fmt.Sprint("node/node2:", dbNodePort)).want(0, "NodePort of shop/db", "real two ends")

	// The proxy refuses an external address that lies in the service range.
	s.API.Patch("/api/v1/namespaces/shop/services/db", `{"spec": {"externalIPs": ["`+dbExternal+`", "10.96.0.77"]}}`)
	s.soon([]string{"explain", "shop/web", "10.96.0.77:80"}, 1, "does not serve 10.96.0.77:80", "Result fails")

	// The two cases in which a node cannot know the two ends.
	s.ctl("explain", "shop/web", fmt.Sprint("192.168.1.200:", dbNodePort)).
		want(1, "floating address", "cannot know the two ends", "Result unknown")
	s.API.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: hop, namespace: shop},
  spec: {ports: [{port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
  metadata: {name: hop, namespace: shop, labels: {kubernetes.io/service-name: hop}},
  ports: [{name: "", port: %d}], endpoints: [{addresses: [%s]}]}`, dbNodePort, s.Nodes[1].Addrs[0]))
	s.soon([]string{"explain", "shop/guest", "svc/shop/hop:80"}, 1, "itself the NodePort of shop/db",
		"cannot know the two ends", "Result unknown")
	lab.Eventually(s.t, "the node that relays shows the drop", func() error {
		hop := testkit.Get[corev1.Service](s.API, "/api/v1/namespaces/shop/services/hop").Spec.ClusterIP
		_, _ = s.guest.Reach(lab.TCP, netip.MustParseAddrPort(hop+":80"), 50*time.Millisecond)
		return onNode(s.t, s.Nodes[1], "drops").is(0, "shop/guest shop/db 7007/TCP", "no-guests")
	})

	// A client from outside is masqueraded by the node that it enters by.
	outside, nodePort := s.OutsideAddrs[0].String(), netip.AddrPortFrom(s.Nodes[0].Addrs[0], dbNodePort)
	seen, err := s.Outside.Reach(lab.TCP, nodePort, lab.Patience)
	lab.Must(s.t, "connecting from outside", err)
	s.ctl("explain", outside, nodePort.String()).want(0, "Enters by node node1", "masqueraded to "+seen.String())

	s.API.Create(policies("shop"), `{metadata: {name: clients}, spec: {podSelector: {matchLabels: {app: db}},
  ingress: [{from: [{ipBlock: {cidr: `+outside+`/32}}]}]}}`)
	defer s.API.Delete(policies("shop") + "/clients")
	s.ctl("explain", outside, fmt.Sprint("node/node3:", dbNodePort)).want(0, "allowed by shop/clients")
	s.ctl("explain", outside, dbBalancer+":80").
		want(1, "allowed by shop/clients", "does not hold 192.168.1.11", "may enter by any node")
}

// serveDNS answers every name that is in the zone, through two CNAMEs.
func (s shop) serveDNS(zone map[string]netip.Addr) {
	dns := s.runPod(1, "kube-system", "dns", nil)
	testkit.ServeDNS(s.t, dns.Host, zone)
	s.API.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service,
  metadata: {name: rke2-coredns, namespace: kube-system, labels: {k8s-app: kube-dns}},
  spec: {clusterIP: 10.96.0.10, ports: [{name: udp-53, port: 53, protocol: UDP}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
  metadata: {name: dns, namespace: kube-system, labels: {kubernetes.io/service-name: rke2-coredns}},
  ports: [{name: udp-53, port: 53, protocol: UDP}], endpoints: [{addresses: [%s]}]}`, dns.Addrs[0]))
}

// lookUp asks cluster DNS from a pod, and waits a while for the answer.
func (s shop) lookUp(pod *lab.Pod, name string) {
	conn, err := pod.DialContext(s.t.Context(), "udp", "10.96.0.10:53")
	lab.Must(s.t, "opening a socket", err)
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_ = testkit.LookUp(conn, name)
}

func explainTakesADomainName(s shop) {
	s.clusterPolicy("names", fmt.Sprintf(`subject: {%s}, egress: [{action: Accept, to: [{%s}]},
  {action: Accept, to: [{domainNames: ["*.vendor.test"]}]}, {action: Deny, to: [{networks: [0.0.0.0/0]}]}]`,
		podsLabelled("web"), podsLabelled("dns")))
	const allowed = "allowed by Admin ClusterNetworkPolicy names spec.egress[1]"
	testkit.WaitProblem(s.t, s.Nodes[0], "cluster DNS was not found", "--cluster-dns")
	s.ctl("explain", "shop/web", "db.vendor.test:443").want(0, allowed, "could not be looked up")

	outside := s.OutsideAddrs[0]
	s.serveDNS(map[string]netip.Addr{
		"db.vendor.test.": outside, "other.test.": outside, "own.vendor.test.": netip.MustParseAddr(dbBalancer),
	})
	s.API.Create("/api/v1/namespaces/shop/services",
		"{metadata: {name: vendor}, spec: {type: ExternalName, externalName: db.vendor.test}}")
	testkit.WaitWell(s.t, s.Nodes[0])
	s.soon([]string{"explain", "shop/web", "DB.vendor.test.:443"}, 0, "edge.cdn.test -> "+outside.String(), allowed)
	s.ctl("explain", "shop/web", "vendor.shop.svc.cluster.local:443").want(0, "local -> db.vendor.test ->", allowed)
	s.ctl("explain", "shop/web", "other.test:443").want(1, "denied by Admin ClusterNetworkPolicy names")
	s.ctl("explain", "shop/web", "none.vendor.test:443").want(1, "cluster DNS has no address")
	s.ctl("explain", "shop/guest", "db.shop:80").want(0, "pod shop/db on node3")

	// The pod's own lookup opens the address, and disconnect knows that.
	lab.Eventually(s.t, "a lookup opens the address", func() error {
		s.lookUp(s.web, "db.vendor.test.")
		_, err := s.web.Reach(lab.TCP, netip.AddrPortFrom(outside, lab.EchoPort), time.Second)
		return err
	})
	s.dial(s.web, lab.TCP, netip.AddrPortFrom(outside, lab.EchoPort))
	if found := s.ctl("disconnect", "--dry-run", "--pod", "shop/web"); strings.Contains(found.out, outside.String()) {
		s.t.Errorf("a connection that a name allows would be ended: %s", found)
	}

	// The rule that explain gives for the cluster's own address does allow it.
	own := []string{"explain", "shop/web", "own.vendor.test:80"}
	s.ctl(own...).want(1, "policy sees the backend", "Result fails")
	notes := decode[struct{ Notes []string }](s.ctl(append(own, "-o", "json")...)).Notes
	_, rule, _ := strings.Cut(notes[len(notes)-1], "before the Deny: ")
	s.clusterPolicy("backend", fmt.Sprintf("subject: {%s}, egress: [%s]", podsLabelled("web"), rule))
	s.ctl(own...).want(0, "allowed by Admin ClusterNetworkPolicy backend")
	s.dial(s.web, lab.TCP, netip.MustParseAddrPort(dbBalancer+":80"))
}

func checkNamesAClusterWideDeny(s shop) {
	s.clusterPolicy("closed", `subject: {namespaces: {}}, ingress: [{action: Deny, from: [{namespaces: {}}]}],
  egress: [{action: Deny, to: [{namespaces: {}}, {networks: [0.0.0.0/0]}]}]`)
	lab.Eventually(s.t, "the Deny holds", func() error {
		if _, err := s.web.Reach(lab.TCP, s.waysToDB()[0], 100*time.Millisecond); err == nil {
			return errors.New("web reaches db")
		}
		return nil
	})
	s.soon([]string{"check"}, 0, "Passed")

	// The test is the kubelet of the real pod, which gets as far as a dropped packet.
	daemon := pods("kube-system") + "/podway-node1"
	s.API.Patch(daemon, `{"metadata": {"labels": {"app.kubernetes.io/name": "podway"}}}`)
	s.API.Patch(daemon+"/status", `{"status": {"containerStatuses": [{"name": "podwayd", "state": {"running": {}}}]}}`)
	checked := make(chan outcome, 1)
	go func() { checked <- s.ctl("check", "--node", "node1") }()
	var name string
	lab.Eventually(s.t, "check makes its pod", func() error {
		made := testkit.Get[corev1.PodList](s.API,
			pods("kube-system")+"?labelSelector=app.kubernetes.io/name=podwayctl-check").Items
		if len(made) == 0 {
			return errors.New("there is none")
		}
		name = made[0].Name
		return nil
	})
	pod := s.startPod(s.Nodes[0], "kube-system", name, nil)
	lab.Eventually(s.t, "its connection is dropped", func() error {
		_, _ = pod.Reach(lab.TCP, s.waysToDB()[1], 50*time.Millisecond)
		return onNode(s.t, s.Nodes[0], "drops", "--pod", name).is(0, "dropped")
	})
	s.API.Patch(pods("kube-system")+"/"+name+"/status", `{"status": {"containerStatuses": [{"name": "check",
  "state": {"terminated": {"exitCode": 0, "message": "{\"service\": \"i/o timeout\"}"}}}]}}`)
	(<-checked).want(1, "DeniedByPolicy on node1", "denied by Admin ClusterNetworkPolicy closed", "1 finding")
}

func (s shop) waitEvent(kind, name string, words ...string) {
	s.t.Helper()
	lab.Eventually(s.t, fmt.Sprintf("an Event on %s %s says %q", kind, name, words), func() error {
		events := testkit.Get[corev1.EventList](s.API,
			"/api/v1/events?fieldSelector=involvedObject.kind="+kind+",involvedObject.name="+name).Items
		for _, event := range events {
			if event.InvolvedObject.UID != "" && testkit.ContainsAll(event.Reason+event.Message, words...) {
				return nil
			}
		}
		return fmt.Errorf("there are %v", events)
	})
}

func misspeltDryRunGetsAnEvent(s shop) {
	s.API.Create(policies("shop"), `{metadata: {name: try, annotations: {podway.github.io/dry-run: "True"}},
  spec: {podSelector: {matchLabels: {app: db}}}}`)
	defer s.API.Delete(policies("shop") + "/try")
	s.waitEvent("NetworkPolicy", "try", "DryRunMisspelt", "is enforced", `podway.github.io/dry-run: "true"`)
	s.ctl("explain", "shop/web", "shop/db:80").want(1, "no ingress rule matches in shop/try")
}

func isolationIsShown(s shop) {
	service := s.waysToDB()[1]
	session := s.dial(s.web, lab.TCP, service)
	s.ctl("isolate", "shop/db").want(0, "shop/db", "is isolated")
	if err := session.Exchange(200 * time.Millisecond); err == nil {
		s.t.Error("a connection through a Service goes on")
	}
	s.waitEvent("Pod", "db", "PodIsolated", "--undo shop/db")
	s.ctl("explain", "shop/web", "svc/shop/db:80").want(1, "shop/db is isolated", "Result fails")
	s.ctl("explain", "shop/db", "node/node3:22").want(1, "shop/db is isolated")
	s.soon([]string{"explain", "node/node3", "shop/db:7007"}, 0, "Result passes")
	s.soon([]string{"status", "--all"}, 0, "Isolated on node3", "shop/db")
	s.ctl("isolate", "kube-system/podway-node1").want(1, "on its node's network")
	s.ctl("isolate", "shop/none").want(1, "not found")

	s.API.Stop()
	onNode(s.t, s.Nodes[2], "isolate", "--undo", "shop/db").want(0, "no longer isolated")
	s.dial(s.web, lab.TCP, service)
}
