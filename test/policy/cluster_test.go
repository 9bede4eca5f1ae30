// Package policy tests NetworkPolicy with a real API server, real daemons and real packets.
package policy

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("nft"), testkit.Tool("ip"),
		testkit.Tool("kube-proxy"), testkit.Tool("iptables"), testkit.Tool("ethtool"),
		testkit.Script("policy-definition", "test/policy/definition"))
}

func policiesOf(namespace string) string {
	return "/apis/networking.k8s.io/v1/namespaces/" + namespace + "/networkpolicies"
}

func podsOf(namespace string) string { return "/api/v1/namespaces/" + namespace + "/pods" }

// scene is one test's share of a cluster: a namespace of its own.
type scene struct {
	*testkit.Cluster
	testing.TB
	namespace string
	// fastPath says whether the daemons run with it.
	fastPath bool
}

func newScene(t testing.TB, c *testkit.Cluster) *scene {
	c = new(*c)
	c.API = c.API.For(t)
	s := &scene{Cluster: c, TB: t, namespace: "n" + strings.ToLower(rand.Text()[:8])}
	c.API.Create("/api/v1/namespaces", "metadata: {name: "+s.namespace+"}")
	return s
}

func (s *scene) deletePolicies() {
	for _, np := range testkit.Get[networkingv1.NetworkPolicyList](s.API, policiesOf(s.namespace)).Items {
		s.API.Delete(policiesOf(s.namespace) + "/" + np.Name)
	}
}

// policy creates or changes a NetworkPolicy.
func (s *scene) policy(name, spec string, args ...any) {
	s.API.Apply(fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s, namespace: "+
		"%s}, spec: {%s}}",
		name, s.namespace, fmt.Sprintf(spec, args...)))
}

const denyAll = "podSelector: {}, policyTypes: [Ingress, Egress]"

// schedule makes a Pod with the label app=<name>, and a sandbox that has no network yet.
func (s *scene) schedule(n *lab.Node, name string) *lab.Pod {
	s.Helper()
	answer, err := s.API.Request(http.MethodPost, podsOf(s.namespace), "application/yaml", fmt.Sprintf(
		"{metadata: {name: %s, labels: {app: %[1]s}}, spec: {nodeName: %s, containers: [{name: main, image: none}]}}",
		name, n.Name))
	lab.Must(s, "creating a Pod", err)
	var object corev1.Pod
	lab.Must(s, "decoding a Pod", json.Unmarshal(answer, &object))
	pod := n.NewPod(s.namespace + "/" + name)
	pod.Runtime.Args = append(pod.Runtime.Args, [2]string{"K8S_POD_UID", string(object.UID)})
	return pod
}

// run does what a kubelet does for a new pod.
func (s *scene) run(n *lab.Node, name string) *lab.Pod {
	s.Helper()
	pod := s.schedule(n, name)
	s.start(pod)
	return pod
}

func (s *scene) start(pod *lab.Pod) {
	s.Helper()
	lab.Must(s, "adding "+pod.Name, pod.Add())
	s.publish(s.namespace, pod.Name, pod.Addrs)
}

// publish puts a pod's addresses in the API.
func (s *scene) publish(namespace, name string, addrs []netip.Addr) {
	var ips []string
	for _, addr := range addrs {
		ips = append(ips, fmt.Sprintf(`{"ip": %q}`, addr))
	}
	s.API.Patch(podsOf(namespace)+"/"+name+"/status",
		fmt.Sprintf(`{"status": {"podIP": %q, "podIPs": [%s]}}`, addrs[0], strings.Join(ips, ",")))
}

// request makes a pod ask for addresses.
func request(pod *lab.Pod, addrs []netip.Addr) {
	pod.Runtime.CapabilityArgs = map[string]any{"ips": addrs}
}

func nft(n *lab.Node, script string) string { return n.Run(testkit.Path("nft"), script) }

func listTable(n *lab.Node, flags ...string) (string, error) {
	return n.Try(testkit.Path("nft"), append(flags, "list table inet "+owned.PolicyTable)...)
}

// waitEnforcing waits until every node has, or has not, both its table and its gate.
func (s *scene) waitEnforcing(want bool) {
	s.Helper()
	for _, n := range s.Nodes {
		lab.Eventually(s, fmt.Sprintf("enforcement on %s is %t", n.Name, want), func() error {
			_, missing := listTable(n, "--terse")
			state, _, err := nodestate.Read(n.DataDir)
			if err == nil && ((missing == nil) != want || state.WaitForPolicy != want) {
				err = fmt.Errorf("the table exists: %t; ADD waits: %t", missing == nil, state.WaitForPolicy)
			}
			return err
		})
	}
}

func restart(c *testkit.Cluster, n *lab.Node, signal syscall.Signal, flags ...string) {
	_ = n.Daemon.Stop(signal)
	c.StartDaemon(n, flags...)
	n.WaitReady()
}

func listSet(n *lab.Node, name string) (string, error) {
	return n.Try(testkit.Path("nft"), "list set inet "+owned.PolicyTable+" "+name)
}
