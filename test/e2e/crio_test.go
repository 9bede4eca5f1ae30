//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

func needCRIO(t *testing.T) {
	if kubelab.CRIO == "" {
		t.Skip(`this needs CRI-O; see "make e2e-crio" in docs/development.md`)
	}
}

// This cluster has Podway's own Services. TestManifest has kube-proxy, and runs on CRI-O too.
func TestCRIO(t *testing.T) {
	needCRIO(t)
	c := kubelab.Start(t, kubelab.Options{
		Stack: lab.DualStack, PodCIDRs: lab.Prefixes("10.244.0.0/16", "fd00:10:244::/56"),
	})
	s := newScene(t, c)
	c.StartProxy(kubelab.NoProxy)
	c.Helm("serviceProxy.enabled=true", "image.repository=localhost/podway")
	c.AwaitRollout()
	s.startPods()

	s.run("EveryoneReachesEveryoneWithoutNAT", everyoneReachesEveryoneWithoutNAT)
	s.run("PodReachesItself", podReachesItself)
	s.run("NodePort", nodePort)
	s.run("HostPort", hostPort)
	s.run("HostPortIsOnTheFastPath", hostPortIsOnTheFastPath)
	s.run("HostPortObeysPolicy", hostPortObeysPolicy)
	s.run("HostPortIsServedOnceAndPassesOn", hostPortIsServedOnceAndPassesOn)
	s.run("PodsOutliveARestartOfCRIO", podsOutliveARestartOfCRIO)
	s.run("RebootLeavesNothingOfTheOldPods", rebootLeavesNothingOfTheOldPods)
}

func hostPortIsOnTheFastPath(s *scene) {
	const exchanges = 200 // five seconds, of which a UDP flow spends two on the normal path
	n, backend := s.node("node1"), s.backends()[0]
	for _, addr := range n.Addrs {
		t := trip{from: s.clients[1], network: "udp", to: hostAndPort(addr, backendHostPort), server: backend.name}
		n.Shell(`nft 'add table inet count; add chain inet count slow { type filter hook forward priority 0; }'
			nft add rule inet count slow udp dport 3000 counter`)
		err := t.make(report.Errand{Count: exchanges, Pause: 25 * time.Millisecond, Timeout: requestTimeout})
		lab.Must(s.t, "sending", err)
		counter := n.Shell("nft list table inet count; nft delete table inet count")
		slow, _ := strconv.Atoi(regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(counter)[1])
		if slow == 0 || slow > exchanges*3/4 {
			s.t.Errorf("netfilter saw %d of %d requests to %s", slow, exchanges, t.to)
		}
	}
}

func hostPortObeysPolicy(s *scene) {
	s.Apply(`---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: one}, spec: {
  podSelector: {matchLabels: {name: backend-node1}},
  ingress: [{from: [{podSelector: {matchLabels: {name: client-node3}}}]}]}}`)
	defer s.Kubectl("delete", "networkpolicy", "one")
	addrs, backend := s.node("node1").Addrs, s.backends()[0]
	for _, from := range []peer{s.outside, s.clients[0], s.clients[1]} {
		for _, t := range trips(from, addrs, backendHostPort, backend, false) {
			s.await("the policy holds", func() error {
				if t.make(report.Errand{Count: 1, Timeout: refusalTimeout}) == nil {
					return fmt.Errorf("%s reaches %s over %s", from.name, t.to, t.network)
				}
				return nil
			})
		}
	}
	s.pass(trips(s.clients[2], addrs, backendHostPort, backend, true)...)
}

// The UDP senders keep their ports, so their conntrack entries lead to the first pod.
func hostPortIsServedOnceAndPassesOn(s *scene) {
	const port = 8099
	n := s.node("node2")
	var senders []func() (report.Answer, error)
	for _, from := range []*lab.Host{s.Outside, s.inPod(s.clients[2])} {
		for _, addr := range n.Addrs {
			senders = append(senders, s.udpSender(from, hostAndPort(addr, port)))
		}
	}
	for _, name := range []string{"first", "second"} {
		s.Apply(pod(name, name, n.Name, tester+fmt.Sprintf(
			", ports: [{containerPort: 3000, hostPort: %d, protocol: UDP}]", port), ""))
		server := s.pods(name, 1)[0]
		for range 4 { // until the fast path has the flows
			time.Sleep(time.Second)
			for _, ask := range senders {
				s.await(name+" answers", func() error {
					answer, err := ask()
					if err == nil && answer.Server != name {
						return fmt.Errorf("%s did", answer.Server)
					}
					return err
				})
			}
		}
		for _, family := range []string{"ip", "ip6"} {
			lab.Must(s.t, "reading CRI-O's rules", holds(n.Shell("nft list table "+family+" crio-hostports"), "8099"))
		}
		if rules := n.Shell("nft list table inet " + owned.PodsTable); strings.Contains(rules, "8099") {
			s.t.Errorf("Podway serves the hostPort too:\n%s", rules)
		}
		s.deleteLeavingNothing(server)
		for _, addr := range server.addrs { // or the senders would reach the next pod with that address
			if flows := n.Shell("conntrack -L -p udp --reply-src " + addr.String() + " 2>/dev/null"); flows != "" {
				s.t.Errorf("flows still lead to %s:\n%s", name, flows)
			}
		}
	}
}

// udpSender returns a function that asks on one socket each time.
func (s *scene) udpSender(from *lab.Host, to string) func() (report.Answer, error) {
	conn, err := from.DialContext(s.t.Context(), "udp", to)
	lab.Must(s.t, "dialling", err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return func() (answer report.Answer, err error) {
		_ = conn.SetDeadline(time.Now().Add(refusalTimeout))
		if _, err := conn.Write([]byte("?")); err != nil {
			return answer, err
		}
		err = json.NewDecoder(conn).Decode(&answer)
		return answer, err
	}
}

func podsOutliveARestartOfCRIO(s *scene) {
	n := s.node("node1")
	s.Apply(pod("vpn", "vpn", n.Name, tester, ""))
	vpn := s.inPod(s.pods("vpn", 1)[0])
	vpn.Sh(`ip link add vpn up type veth peer name other; ip link set other up
		for family in -4 -6; do
			gateway=$(ip $family route show default | cut -d' ' -f2-5)
			case $family in -4) node=192.168.0.0/16 pods=10.244.0.0/16;; -6) node=fd00::/64 pods=fd00:10:244::/56;; esac
			ip $family route add $node $gateway; ip $family route add $pods $gateway
			ip $family route del default; ip $family route add default dev vpn
		done`)
	s.restartCRIO(n)

	s.Kubectl("patch", "--namespace=kube-system", "daemonset/podway", "--patch",
		`{"spec": {"template": {"spec": {"nodeSelector": {"stopped": "true"}}}}}`)
	s.Kubectl("wait", "--namespace=kube-system", "pods", "--selector=app.kubernetes.io/name=podway", "--for=delete")
	s.restartCRIO(n)
	s.deleteLeavingNothing(s.pods("vpn", 1)[0])
	s.Kubectl("rollout", "undo", "--namespace=kube-system", "daemonset/podway")
	s.AwaitRollout()
	hostPort(s)
}

func rebootLeavesNothingOfTheOldPods(s *scene) {
	n := s.node("node1")
	old := []string{s.sandboxOf(s.backends()[0]), s.sandboxOf(s.clients[0])}
	n.PowerOff()
	// Until the kubelet reports again, the pods would pass for ready at their old addresses.
	for _, name := range []string{"backend-node1", "client-node1"} {
		s.Kubectl("patch", "pod", name, "--subresource=status", "--patch",
			`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
	}
	n.RestartKubelet()
	s.clients = s.pods("client", len(s.Nodes))
	s.awaitNoTrace(n, old...)
	nodePort(s)
	hostPort(s)
	s.restartCRIO(n)
}

// describeContainer returns what CRI-O knows of a pod.
func (s *scene) describeContainer(name string) string {
	pod := s.list("name=" + name)[0]
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "cri-o://")
	return s.node(pod.Spec.NodeName).Shell("crio status containers --id " + id)
}

func (s *scene) sandboxOf(p peer) string {
	return regexp.MustCompile(`sandbox: (\w+)`).FindStringSubmatch(s.describeContainer(p.name))[1]
}

// restartCRIO fails if CRI-O forgets the addresses of a pod, which the kubelet would then start anew.
// CRI-O sends GC for every network as it starts, and then CHECK for every pod.
func (s *scene) restartCRIO(n *kubelab.Node) {
	s.t.Helper()
	containers := s.containerIDs("name")
	n.RestartCRIO()
	for _, pod := range s.list("name") {
		if pod.Spec.NodeName != n.Name {
			continue
		}
		p := s.podPeer(pod)
		known := regexp.MustCompile(`(?m)^ips:.*`).FindString(s.describeContainer(p.name))
		for _, addr := range p.addrs {
			if err := holds(known, addr.String()); err != nil {
				s.t.Fatalf("CRI-O forgot an address: %v\n%s", err, n.Shell("tail "+n.Dir+"/crio.log"))
			}
		}
		s.passSoon(trips(s.machines[slices.Index(s.Nodes, n)], p.addrs, report.Port, p, false)...)
	}
	if now := s.containerIDs("name"); !maps.Equal(now, containers) {
		s.t.Errorf("the containers were\n%v\nand are\n%v", containers, now)
	}
}

// deleteLeavingNothing also fails if a DEL does, which CRI-O only logs.
func (s *scene) deleteLeavingNothing(p peer) {
	s.t.Helper()
	n, sandbox := s.node(p.node), s.sandboxOf(p)
	veth := strings.TrimSpace(s.Kubectl("exec", p.name, "--", "cat", "/sys/class/net/eth0/iflink"))
	s.Kubectl("delete", "pod", p.name)
	failures := n.Shell(fmt.Sprintf("grep 'Failed to destroy.*%s' %s/crio.log || true", sandbox, n.Dir))
	if failures != "" {
		s.t.Errorf("DEL failed: %s", failures)
	}
	traces := []string{sandbox, "link " + veth}
	for _, addr := range p.addrs {
		traces = append(traces, addr.String())
	}
	s.awaitNoTrace(n, traces...)
}

// awaitNoTrace looks for words in the node's links, routes and rules, and in the files of every network and of libcni.
func (s *scene) awaitNoTrace(n *kubelab.Node, words ...string) {
	s.t.Helper()
	s.await(n.Name+" has nothing left of a pod", func() error {
		state := n.Shell(`ip -o link | sed 's/^/link /'; ip route show table all; nft list ruleset 2>&1
			find /var/lib/cni /var/lib/podway/store ! -type d ! -name 'last_reserved*' ! -name cursors \
				-print -exec grep -hs '' {} \; 2>/dev/null || true`)
		for _, word := range words {
			if left := regexp.MustCompile(`.*\b` + regexp.QuoteMeta(word) + `\b.*`).FindString(state); left != "" {
				return fmt.Errorf("%s is in %.300s", word, left)
			}
		}
		return nil
	})
}
