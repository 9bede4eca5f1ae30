package balancer

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

var needs = []testkit.Need{
	testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("kube-proxy"), testkit.Tool("helm"),
	testkit.Tool("nft"), testkit.Tool("ip"), testkit.Routers,
}

func TestMain(m *testing.M) { testkit.Main(m, needs...) }

const services = "/api/v1/namespaces/default/services"

// world is a cluster with the rights that the chart gives for LoadBalancers.
type world struct {
	*testkit.Cluster
	t           *testing.T
	kubeProxies map[*lab.Node]*lab.Process
}

func renderChart(values string) ([]byte, error) {
	return exec.Command(filepath.Join(testkit.Root(), "scripts", "manifest"), "--set="+values).Output()
}

func newWorld(t *testing.T, site *lab.Site, ownProxy bool) *world {
	w := &world{Cluster: testkit.NewCluster(t, site), t: t}
	manifest, err := renderChart(fmt.Sprint("loadBalancer.cidrs={10.9.0.0/24},serviceProxy.enabled=", ownProxy))
	lab.Must(t, "rendering the chart", err)
	w.API.Apply(string(manifest))
	return w
}

func (w *world) startController(flags ...string) *lab.Process {
	args := []string{"controller", "--kubeconfig", w.API.AccountKubeconfig("podway-controller")}
	return w.Router.Start(exec.Command(testkit.Bin("podwayd"), append(args, flags...)...))
}

func (w *world) startKubeProxies() {
	w.kubeProxies = map[*lab.Node]*lab.Process{}
	for _, n := range w.Nodes {
		w.kubeProxies[n] = n.Start(w.API.KubeProxy(n, "nftables"))
	}
}

// expose creates a LoadBalancer on lab.EchoPort. The annotations and the spec are the insides of YAML maps.
func (w *world) expose(name, annotations, spec string) {
	if !strings.Contains(spec, "ports:") {
		spec = fmt.Sprintf("ports: [{name: echo, port: %d}], %s", lab.EchoPort, spec)
	}
	w.API.Create(services, fmt.Sprintf("{metadata: {name: %s, annotations: {%s}}, spec: {type: LoadBalancer, %s}}",
		name, annotations, spec))
}

// back makes exactly these pods a Service's endpoints.
func (w *world) back(service string, pods ...*lab.Pod) { w.backWith(service, "", pods...) }

// terminating are the conditions of an endpoint whose pod is being deleted, and still serves.
const terminating = "ready: false, serving: true, terminating: true"

func (w *world) backWith(service, conditions string, pods ...*lab.Pod) {
	for family, kind := range []string{"IPv4", "IPv6"} {
		var endpoints []string
		for _, pod := range pods {
			if family < len(pod.Addrs) {
				endpoints = append(endpoints,
					fmt.Sprintf(`{addresses: ["%s"], nodeName: %s, conditions: {%s}}`,
						pod.Addrs[family], pod.Node.Name, conditions))
			}
		}
		w.API.Apply(fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
  metadata: {name: %s-%d, namespace: default, labels: {kubernetes.io/service-name: %[1]s}},
  addressType: %[3]s, endpoints: [%s], ports: [{name: echo, port: %d}]}`,
			service, family, kind, strings.Join(endpoints, ", "), lab.EchoPort))
	}
}

func (w *world) addresses(service string) (addrs []string) {
	for _, ingress := range testkit.Get[corev1.Service](w.API, services+"/"+service).Status.LoadBalancer.Ingress {
		addrs = append(addrs, ingress.IP)
	}
	return addrs
}

func (w *world) waitAddresses(service string, want ...string) {
	w.t.Helper()
	lab.Eventually(w.t, fmt.Sprint(service, " has ", want), func() error {
		if got := w.addresses(service); !slices.Equal(got, want) {
			return fmt.Errorf("it has %v", got)
		}
		return nil
	})
}

// waitEvent waits for a Warning Event on any object of this name.
func (w *world) waitEvent(name string, words ...string) {
	w.t.Helper()
	lab.Eventually(w.t, fmt.Sprintf("an Event on %s says %q", name, words), func() error {
		events := testkit.Get[corev1.EventList](w.API,
			"/api/v1/events?fieldSelector=type=Warning,involvedObject.name="+name)
		var seen []string
		for _, event := range events.Items {
			if testkit.ContainsAll(event.Message, words...) {
				return nil
			}
			seen = append(seen, event.Message)
		}
		return fmt.Errorf("there are only %q", seen)
	})
}

func (w *world) exclude(n *lab.Node, value string) {
	w.API.Patch("/api/v1/nodes/"+n.Name,
		`{"metadata":{"labels":{"node.kubernetes.io/exclude-from-external-load-balancers":`+value+`}}}`)
}

func (w *world) cordon(n *lab.Node, on bool) {
	w.API.Patch("/api/v1/nodes/"+n.Name, fmt.Sprintf(`{"spec":{"unschedulable":%t}}`, on))
}

// cutFromAPI drops the packets of some nodes to the API server.
func (w *world) cutFromAPI(nodes ...*lab.Node) (mend func()) {
	var rules strings.Builder
	for _, n := range nodes {
		fmt.Fprintf(&rules, "ip saddr %s tcp dport 6443 drop; ", n.Addrs[0])
	}
	w.Router.Run("nft", "table inet down { chain in { type filter hook input priority 0; "+rules.String()+"}; }")
	return func() { w.Router.Run("nft", "delete table inet down") }
}

func (w *world) restart(n *lab.Node, flags ...string) {
	lab.Must(w.t, "stopping the daemon", n.Daemon.Stop(syscall.SIGTERM))
	w.StartDaemon(n, flags...)
}

// waitNotReady waits for a problem, and for the node's pods to be able to start. The node must then not be ready.
func waitNotReady(t *testing.T, n *lab.Node, words ...string) {
	t.Helper()
	testkit.WaitProblem(t, n, words...)
	lab.Eventually(t, "/readyz names the Services", func() error {
		response, err := n.HTTP().Get(lab.HealthURL + "/readyz")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err == nil && !strings.Contains(string(body), "not ready: the Services") {
			err = fmt.Errorf("it says %s", body)
		}
		return err
	})
}

// restartAll stops every daemon, and only then starts them again.
func (w *world) restartAll(flags []string) {
	for _, n := range w.Nodes {
		lab.Must(w.t, "stopping the daemon", n.Daemon.Stop(syscall.SIGTERM))
	}
	for _, n := range w.Nodes {
		w.StartDaemon(n, flags...)
	}
}

// holder waits until the nodes agree on who holds an address, and that is not a certain one.
func (w *world) holder(addr string, among []*lab.Node, not *lab.Node) (holder *lab.Node) {
	w.t.Helper()
	lab.Eventually(w.t, "the nodes agree on who holds "+addr, func() error {
		var names []string
		for _, n := range among {
			var s struct {
				LoadBalancer []struct{ Address, Holder string }
			}
			body, _ := testkit.AskDaemon(n, http.MethodGet, "/v1/status")
			_ = json.Unmarshal(body, &s)
			names = append(names, "")
			for _, a := range s.LoadBalancer {
				if a.Address == addr {
					names[len(names)-1] = a.Holder
				}
			}
		}
		i := slices.IndexFunc(among, func(n *lab.Node) bool { return n.Name == names[0] })
		if i < 0 || among[i] == not || len(slices.Compact(slices.Clone(names))) > 1 {
			return fmt.Errorf("they name %q", names)
		}
		holder = among[i]
		return nil
	})
	return holder
}

func echo(addr string) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(addr), lab.EchoPort)
}

func waitServed(t *testing.T, client *lab.Host, addr string) (seen netip.Addr) {
	t.Helper()
	lab.Eventually(t, client.Name+" is served at "+addr, func() (err error) {
		seen, err = client.Reach(lab.TCP, echo(addr), lab.Patience/40)
		return err
	})
	return seen
}
