//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"go4.org/netipx"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/internal/flannellab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// calicoScene is a cluster that runs Calico's real programs, with Podway's chart beside them.
type calicoScene struct {
	*scene
	calicolab.Install
	traffic   *flannellab.Traffic
	collector *lab.Process
	// containers are those that must never restart.
	containers map[string]string
}

// newCalicoScene has a pool so small that most of Calico's blocks lie in some Node's podCIDRs.
func newCalicoScene(t *testing.T, stack lab.Stack, install calicolab.Install) *calicoScene {
	s := startCalicoCluster(t, kubelab.Options{Stack: stack, Flat: install.Backend == calicolab.BIRD})
	s.Install, s.Pools = install, s.PodCIDRs
	s.Kubectl("create", "--filename="+filepath.Join(calicolab.Real, "crds"))
	return s
}

func startCalicoCluster(t *testing.T, options kubelab.Options) *calicoScene {
	if calicolab.Real == "" {
		t.Skip(`this needs Calico's own programs; see "make e2e-calico" in docs/development.md`)
	}
	options.PodCIDRs = options.Stack.Pick("10.244.0.0/22", "fd00:10:244::/56")
	s := &calicoScene{scene: newScene(t, kubelab.Start(t, options))}
	plugins := s.buildReferencePlugins()
	for _, n := range s.Nodes {
		n.Shell(calicolab.Prepare(n.Dir+"/kubeconfig", plugins))
	}
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := s.TryKubectl("logs", "--namespace=kube-system", "--selector=app=calico", "--all-containers",
				"--prefix", "--tail=5", "--ignore-errors")
			t.Log(logs)
			for _, n := range s.Nodes {
				t.Log(n.Name, n.Shell("ip -brief address; ip route; ip -6 route"))
			}
		}
	})
	return s
}

// start runs Calico and the workloads, and opens the connections.
func (s *calicoScene) start(proxy kubelab.ProxyMode, values ...string) {
	s.install(proxy, values...)
	s.watch()
}

func (s *calicoScene) install(proxy kubelab.ProxyMode, values ...string) {
	set := s.DaemonSet()
	manifest, _ := json.Marshal(set)
	s.Apply(string(manifest))
	network := "calico"
	if s.Backend == calicolab.Canal {
		network = "canal"
		s.Apply(s.ConfigMap())
	}
	s.Helm(append(values, "takeOver="+network)...)
	s.StartProxy(proxy)
	s.awaitReadySet(s.Name())
	s.startCollector()
	s.startWorkloads()
}

func (s *calicoScene) startWorkloads() {
	s.Apply(pod("vault", "vault", "node1", tester, "") + vaultPolicy)
	s.startPods()
	s.awaitReadySet("podway-migrate")
}

// watch opens the connections, and starts the clients that keep trying what the vault's policy denies.
func (s *calicoScene) watch() {
	s.traffic = s.openConnections()
	vault := s.pods("vault", 1)[0]
	for _, client := range s.clients {
		s.traffic.Deny(s.inPod(client), s.inPod(vault), vault.addrs)
		s.traffic.Deny(s.inPod(vault), s.inPod(client), client.addrs)
	}
	s.containers = s.containerIDs("app in (client,backend,vault)")
	s.traffic.Check("the start")
}

func (s *calicoScene) awaitReadySet(name string) {
	s.await("the DaemonSet "+name+" is ready", func() error {
		set, err := kubelab.Get[appsv1.DaemonSet](s.Cluster, setsPath+name)
		if err == nil && int(set.Status.NumberReady) != len(s.Nodes) {
			return fmt.Errorf("%d pods are", set.Status.NumberReady)
		}
		return err
	})
}

const setsPath = "/apis/apps/v1/namespaces/kube-system/daemonsets/"

const vaultPolicy = `---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: vault}
spec: {podSelector: {matchLabels: {app: vault}}, policyTypes: [Ingress, Egress]}
`

// collectorSettings give kube-controllers a grace period of seconds, in place of 15 minutes.
const collectorSettings = `---
{apiVersion: crd.projectcalico.org/v1, kind: KubeControllersConfiguration, metadata: {name: default},
spec: {healthChecks: Disabled, prometheusMetricsPort: 0,
  controllers: {node: {leakGracePeriod: 10s}, policyMigration: {enabled: Disabled}}}}`

// startCollector runs Calico's kube-controllers, which frees the addresses that it takes for leaked.
func (s *calicoScene) startCollector() {
	s.Apply(collectorSettings)
	cmd := s.Command(filepath.Join(calicolab.Real, "kube-controllers"),
		"-status-file="+filepath.Join(s.Dir, "status.json"))
	cmd.Env = append(cmd.Env, "DATASTORE_TYPE=kubernetes", "ENABLED_CONTROLLERS=node", "LOG_LEVEL=warning")
	s.collector = s.Control.Start(cmd)
}

func (s *calicoScene) stopCollector() {
	if s.collector.Exited() {
		s.t.Errorf("kube-controllers ended: %s", s.collector.Output())
	}
	_ = s.collector.Stop(syscall.SIGKILL)
}

// addPod starts a pod on whichever network the node runs, and keeps connections open to and from every client.
func (s *calicoScene) addPod(name, node string) peer {
	s.Apply(pod(name, name, node, tester, ""))
	born := s.pods(name, 1)[0]
	for _, client := range s.clients {
		s.keepOpen(s.traffic, s.inPod(client), born.addrs, report.Port)
	}
	s.keepOpen(s.traffic, s.inPod(born), s.clients[2].addrs, report.Port)
	s.keepOpen(s.traffic, s.inPod(born), s.outside.addrs, report.Port)
	vault := s.pods("vault", 1)[0]
	s.traffic.Deny(s.inPod(born), s.inPod(vault), vault.addrs)
	maps.Copy(s.containers, s.containerIDs("app="+name))
	return born
}

// The words that only the links, routes, rules, sets and files of one network have. Podway's blackholes, for
// egress addresses, are default routes.
var (
	ofCalico = regexp.MustCompile(
		`.*(cali[^c]|calico[^-]|calico-arp|canal|(?i:flannel)|blackhole \S*[.:]|proto (80|bird)).*`)
	ofPodway = regexp.MustCompile(`.*(podway|\bpw[-v]|proto 11[24]).*`)
)

func (s *calicoScene) awaitNothing(of *regexp.Regexp) {
	s.t.Helper()
	for _, n := range s.Nodes {
		s.await(n.Name+" has nothing left", func() error {
			state := n.Shell(`ip -brief link; ip route show table all; ip rule; nft list ruleset 2>&1
				iptables-legacy-save; ip6tables-legacy-save; ipset list -name; ls /etc/cni/net.d`)
			state = strings.ReplaceAll(state, "podway-whisker", "") // Felix names a chain after that policy
			if left := of.FindAllString(state, 20); left != nil {
				return fmt.Errorf("it has %q", left)
			}
			return nil
		})
		n.AwaitReady()
	}
}

// finish checks the end of a rollback.
func (s *calicoScene) finish() {
	if s.Backend != calicolab.Canal {
		s.wantReleased()
	}
	s.traffic.Check("the rollback")
	s.awaitNothing(ofPodway)
	s.addPod("after", "node1")
	s.traffic.Check("a new pod of Calico's")
	now := s.containerIDs("name,!k8s-app")
	if !maps.Equal(now, s.containers) {
		s.t.Errorf("the containers were\n%v\nand are\n%v", s.containers, now)
	}
	if s.Backend != calicolab.Canal {
		s.wantAllocated()
	}
	if s.collector != nil {
		s.stopCollector()
	}
}

// awaitCollection deletes a pod that Calico started, on a node that has moved. No DEL reaches Calico's plugin, so
// the address comes free only once kube-controllers has looked at that node.
func (s *calicoScene) awaitCollection(doomed peer) {
	s.Kubectl("delete", "pod", doomed.name)
	s.await("kube-controllers frees the address of a deleted pod", func() error {
		if holder, held := s.holderOf(doomed.addrs[0]); held && holder.Handle != "" {
			return fmt.Errorf("%v has it", holder)
		}
		return nil
	})
	s.wantAllocated()
}

// wantReleased does not wait, since the next step of the guide uninstalls the controller.
func (s *calicoScene) wantReleased() {
	for _, n := range s.Nodes {
		object, err := n.Object()
		lab.Must(s.t, "reading a Node", err)
		unused := netipx.PrefixLastIP(netip.MustParsePrefix(object.Spec.PodCIDR)).Prev()
		if holder, held := s.holderOf(unused); held {
			s.t.Errorf("%s is still held by %v", unused, holder)
		}
	}
}

// wantAllocated fails if Calico could issue the address of a running pod again.
func (s *calicoScene) wantAllocated() {
	for _, pod := range s.list("name") {
		for _, addr := range s.podPeer(pod).addrs {
			if _, held := s.holderOf(addr); !held {
				s.t.Errorf("Calico has freed %s, which %s has", addr, pod.Name)
			}
		}
	}
}

func (s *calicoScene) holderOf(addr netip.Addr) (holder calicolab.Attribute, held bool) {
	blocks, err := kubelab.Get[struct{ Items []calicolab.Block }](s.Cluster, calicolab.API+"ipamblocks")
	lab.Must(s.t, "listing Calico's blocks", err)
	for _, block := range blocks.Items {
		if block.Spec.CIDR.Contains(addr) {
			holder, held = block.Holders()[addr]
		}
	}
	return holder, held
}
