//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/internal/kubelab"
)

// Some nodes have podCIDRs outside the pools, so the controller adds pools of its own. Felix and kube-proxy are in
// their nftables modes, and Podway records flows. In the end Calico is deleted as the guide says.
func TestCalicoByOperator(t *testing.T) {
	s := startCalicoCluster(t, kubelab.Options{Stack: lab.DualStack, Aggregation: true})
	operator := s.startOperator(kubelab.NFTables, `bgp: Disabled, linuxDataplane: Nftables,
    nodeAddressAutodetectionV6: {kubernetes: NodeInternalIP}, ipPools: [{cidr: 10.244.2.0/23, encapsulation: VXLAN},
    {cidr: "fd00:10:244:2::/63", encapsulation: VXLAN, natOutgoing: Enabled}]`, "flows.enabled=true")
	s.watch()
	s.keepTryingWhisker()
	operator.Signal(syscall.SIGSTOP)
	out, _ := s.migrate("--timeout=2s")
	lab.Must(t, "reading the refusal", holds(out, "no node has moved", "check that its operator runs"))
	operator.Signal(syscall.SIGCONT)
	s.mustMigrate("--node", "node1")
	s.traffic.Check("the first node's move")
	s.addPod("born", "node1")
	s.awaitOperatorContent()
	s.mustMigrate()
	s.awaitNothing(ofCalico)
	s.traffic.Check("the other nodes' move")
	pools := s.Kubectl("get", "ippools.v3.projectcalico.org")
	lab.Must(t, "listing the pools through Calico's API server", holds(pools, "podway-10-244-"))
	// These are masqueraded into Podway's tunnel, also by node2, on which Podway has started no pod.
	for _, machine := range s.machines {
		s.keepOpen(s.traffic, s.Outside, machine.addrs, backendNodePort+1)
	}
	s.mustMigrate("--rollback")
	s.finish()
	s.awaitOperatorContent()

	s.mustMigrate()
	s.traffic.Check("the second move")
	s.deleteOperatorsCalico(operator)
}

func (s *calicoScene) deleteOperatorsCalico(operator *lab.Process) {
	s.Kubectl("delete", "--timeout=3m", "whisker,goldmane,apiserver.operator.tigera.io,installation", "--all")
	_ = operator.Stop(syscall.SIGTERM)
	s.Kubectl("wait", "--timeout=2m", "--for=delete", "namespace/calico-system")
	for name := range strings.FieldsSeq(s.Kubectl("get", "crd", "--output=name")) {
		if strings.HasSuffix(name, "projectcalico.org") || strings.HasSuffix(name, "tigera.io") {
			s.Kubectl("delete", "--timeout=1m", name)
		}
	}
	s.Helm("takeOver=none", "flows.enabled=true")
	s.AwaitRollout()
	s.wantOwnAddresses([]peer{s.addPod("last", "node2")})
	s.traffic.Check("the end of Calico")
	s.awaitNothing(ofCalico)
	left := s.Kubectl("get", "apiservices,clusterroles,csidrivers,validatingadmissionpolicies", "--output=name")
	if names := regexp.MustCompile(`.*(calico|tigera).*`).FindAllString(left, -1); names != nil {
		s.t.Errorf("Calico has left %q", names)
	}
}

// With plain BGP, migrate first has Calico switch to VXLAN. BIRD goes on running, so the first node to return has no
// peer, and its pod is not ready.
func TestCalicoWithBGP(t *testing.T) {
	s := startCalicoCluster(t, kubelab.Options{Stack: lab.IPv4, Flat: true, Aggregation: true})
	s.startOperator(kubelab.IPTables, "ipPools: [{cidr: 10.244.0.0/22, encapsulation: None}]")
	out, _ := s.migrate()
	lab.Must(t, "reading the refusal", holds(out, "No obstacle found", "nothing has changed", "--switch-to-vxlan"))
	out, _ = s.migrate("--switch-to-vxlan", "--timeout=1ms")
	lab.Must(t, "reading the failure", holds(out, "has its old back end again"))
	lab.Must(t, "reading the Installation", holds(s.Kubectl("get", "--raw", installationPath), `"None"`))
	s.watch()
	s.killMigrateAt("switched", "--switch-to-vxlan")
	s.traffic.Measure("Calico's switch to VXLAN")
	s.mustMigrate("--node", "node1")
	s.traffic.Check("the first node's move")
	lab.Must(t, "reading the Installation", holds(s.Kubectl("get", "--raw", installationPath), `"VXLANCrossSubnet"`))
	s.addPod("born", "node1")
	s.mustMigrate()
	s.awaitNothing(ofCalico)
	s.traffic.Check("the other nodes' move")
	s.mustMigrate("--rollback")
	s.finish()
	s.awaitOperatorContent()
}

const installationPath = "/apis/operator.tigera.io/v1/installations/default"

// customResources are the four of Calico's quick start. They put its pod-networked Deployments on node1.
const customResources = `---
apiVersion: operator.tigera.io/v1
kind: Installation
metadata: {name: default}
spec: {controlPlaneReplicas: 1, controlPlaneNodeSelector: {kubernetes.io/hostname: node1},
  calicoNetwork: {nodeAddressAutodetectionV4: {kubernetes: NodeInternalIP}, %s}}
---
{apiVersion: operator.tigera.io/v1, kind: APIServer, metadata: {name: default}}
---
{apiVersion: operator.tigera.io/v1, kind: Goldmane, metadata: {name: default}}
---
{apiVersion: operator.tigera.io/v1, kind: Whisker, metadata: {name: default}}
`

// startOperator runs Calico's operator beside the control plane, and then Podway's chart and the workloads. network
// has fields of the Installation's calicoNetwork.
func (s *calicoScene) startOperator(proxy kubelab.ProxyMode, network string, values ...string) *lab.Process {
	s.serveWebhook()
	s.Control.Run("ip", "route", "add", s.PodCIDRs[0].String(), "via", s.Nodes[0].Addrs[0].String())
	s.Kubectl("create", "namespace", "tigera-operator")
	s.StartProxy(proxy)
	start := func() *lab.Process {
		return s.Control.Start(s.Command(filepath.Join(calicolab.Real, "operator"),
			"-manage-crds", "-enable-leader-election=false"))
	}
	operator := start()
	s.t.Cleanup(func() {
		if s.t.Failed() {
			pods, _ := s.TryKubectl("logs", "--namespace=calico-system", "--selector=k8s-app", "--all-containers",
				"--prefix", "--tail=5", "--ignore-errors")
			s.t.Log(pods)
		}
	})
	s.await("the operator has installed Calico's definitions", func() error {
		_, err := s.TryKubectl("get", "installation,apiserver,goldmane,whisker,kubecontrollersconfiguration")
		return err
	})
	s.Apply(collectorSettings + "\n" + fmt.Sprintf(customResources, network))
	s.await("the operator has made its policies", func() error {
		if operator.Exited() { // it ends if its new definitions are not served yet, and a kubelet would restart it
			operator = start()
		}
		names, _ := s.TryKubectl("get", "networkpolicies.crd.projectcalico.org", "--all-namespaces")
		return holds(names, "whisker", "default-deny", "cluster-dns")
	})
	s.awaitOperatorContent()
	s.Helm(append(values, "takeOver=calico")...)
	s.startWorkloads()
	return operator
}

func (s *calicoScene) serveWebhook() {
	at := netip.MustParseAddrPort("127.0.0.1:8443")
	cert, key := kubelab.Certificate(s.t, "webhook", at.Addr())
	pair, err := tls.X509KeyPair(cert, key)
	lab.Must(s.t, "reading a certificate", err)
	var listener net.Listener
	lab.Must(s.t, "listening", s.Control.Do(func() (err error) {
		listener, err = tls.Listen("tcp", at.String(), &tls.Config{Certificates: []tls.Certificate{pair}})
		return err
	}))
	s.t.Cleanup(func() { _ = listener.Close() })
	go func() { _ = http.Serve(listener, http.HandlerFunc(calicolab.Admit)) }()
	s.Apply(fmt.Sprintf(`---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: lab},
webhooks: [{name: calico.lab.example, sideEffects: None, admissionReviewVersions: [v1],
  clientConfig: {url: "https://%s", caBundle: %s},
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: calico-system}},
  rules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets, deployments]}]
}]}`, at, base64.StdEncoding.EncodeToString(cert)))
}

// awaitOperatorContent waits until the operator calls every part available, and none degraded or rolling out.
func (s *calicoScene) awaitOperatorContent() {
	s.t.Helper()
	type status struct {
		Metadata struct{ Name string }
		Status   struct {
			Conditions []struct{ Type, Status, Message string }
		}
	}
	s.await("the operator is content", func() error {
		all, err := kubelab.Get[struct{ Items []status }](s.Cluster, "/apis/operator.tigera.io/v1/tigerastatuses")
		var available []string
		for _, part := range all.Items {
			for _, c := range part.Status.Conditions {
				if c.Status == "True" && c.Type != "Available" {
					return fmt.Errorf("%s is %s: %s", part.Metadata.Name, c.Type, c.Message)
				}
				if c.Status == "True" {
					available = append(available, part.Metadata.Name)
				}
			}
		}
		if err != nil {
			return err
		}
		return holds(strings.Join(available, " "), "calico", "ippools", "apiserver", "tiers")
	})
}

// keepTryingWhisker tries the pod that shows all flows of the cluster with no login. Only the operator's policies
// close it.
func (s *calicoScene) keepTryingWhisker() {
	whisker := s.podPeer(s.list("k8s-app=whisker")[0])
	for _, client := range s.clients {
		s.traffic.Deny(s.inPod(client), s.inPod(whisker), whisker.addrs)
	}
}
