package services

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func (s *scene) expectNotReady(n *lab.Node, words ...string) {
	s.Helper()
	lab.Eventually(s, fmt.Sprintf("/readyz fails with %q", words), func() error {
		status, body := get(n.HTTP(), lab.HealthURL+"/readyz")
		if status != http.StatusServiceUnavailable || !testkit.ContainsAll(body, words...) {
			return fmt.Errorf("it answers %d %s", status, body)
		}
		return nil
	})
	if out := s.podwayctl(n, "status"); !strings.Contains(out, "not ready") {
		s.Errorf("the status is:\n%s", out)
	}
}

func forwardPolicyOfDropPassesWhatWasTranslated(s *scene) {
	n, visitor := s.Nodes[0], s.visitors[0].Host
	v := s.newService("type: NodePort", newBackend(s, s.Nodes[1].Host, s.Nodes[1].Addrs, "node2"))
	targets := at(n.Addrs, v.nodePort)
	both := func(args string) string { return n.Sh("iptables" + args + "; ip6tables" + args) }
	// obey runs the command of the node's one problem.
	obey := func(words ...string) {
		s.Helper()
		testkit.WaitProblem(s, n, append(words, "connections that the Service proxy forwards")...)
		message := testkit.Status(s, n).Problems[0].Message
		n.Sh(message[strings.LastIndex(message, ": ")+2:])
		s.expect(visitor, targets, "node2")
		testkit.WaitWell(s, n)
	}

	both("-nft -F FORWARD") // as after a reboot, kube-proxy's rules are gone
	both("-nft -P FORWARD DROP")
	s.expect(visitor, targets, "node2")
	rules := both("-nft -S FORWARD")
	if strings.Count(rules, "-m conntrack --ctstate DNAT -m conntrack --ctstate SNAT") != 2 {
		s.Errorf("iptables does not show the rule in each family:\n%s", rules)
	}
	both("-nft -P FORWARD ACCEPT")

	both("-legacy -P FORWARD DROP")
	obey("iptables-legacy -A FORWARD -m conntrack --ctstate DNAT", "ip6tables-legacy -A FORWARD -m conntrack")
	both("-legacy -P FORWARD ACCEPT")
	both("-legacy -F FORWARD")

	n.Run("nft", "table inet host { chain forward { type filter hook forward priority 0; policy drop; }; }")
	obey("ct status dnat accept")
	n.Run("nft", "delete table inet host")
}

func nodeIsNotReadyWhileItsRulesCannotBeWritten(s *scene) {
	n, v := s.Nodes[0], s.newService("", s.pods[1][0])
	// No other program may change a table that has an owner.
	nft := exec.Command(testkit.Path("nft"), "--interactive")
	input, err := nft.StdinPipe()
	lab.Must(s, "opening nft's input", err)
	owner := n.Start(nft)
	_, err = io.WriteString(input,
		fmt.Sprintf("delete table inet %s; add table inet %[1]s { flags owner; }\n", owned.ServicesTable))
	lab.Must(s, "taking the table", err)
	s.expectNotReady(n, "Services are not served", owned.ServicesTable)
	s.expectHTTP(n.Addrs[0], 10256, "/healthz", http.StatusServiceUnavailable)
	_ = owner.Stop(syscall.SIGKILL)
	n.WaitReady()
	s.expect(s.pods[0][0].Host, v.inside(), "a2")
}

func hasRecord(n *lab.Node) bool {
	_, err := os.Stat(filepath.Join(n.DataDir, owned.ServiceProxyFile))
	return err == nil
}

func lostFlagKeepsTheRulesAndStopsTheRollout(s *scene) {
	n, client, v := s.Nodes[0], s.pods[0][0].Host, s.newService("", s.pods[1][0])
	s.expect(client, v.inside(), "a2")
	for _, flags := range [][]string{nil, {proxyFlag + "=false"}} {
		_ = n.Daemon.Stop(syscall.SIGTERM)
		s.StartDaemon(n, flags...)
		s.expectNotReady(n, "no kube-proxy runs", "last rules stay", "serviceProxy.enabled")
		s.expect(client, v.inside(), "a2")
	}

	_ = n.Daemon.Stop(syscall.SIGTERM)
	n.Run("nft", "delete table inet "+owned.ServicesTable) // as a reboot does
	s.StartDaemon(n)
	s.expectNotReady(n, "no Service works on this node")

	s.restart(n, proxyFlag)
	s.restart(n, "--remove-service-rules")
	lab.Eventually(s, "the table and the record are gone", func() error {
		if hasTable(n) || hasRecord(n) {
			return errors.New("one is left")
		}
		return nil
	})
	testkit.WaitWell(s, n)
	s.restart(n, proxyFlag)
}

func rebootedNodeFindsTheAPIServerWithoutItsClusterIP(s *scene) {
	n := s.Nodes[0]
	lab.Eventually(s, "the node has its record", func() error {
		if !hasRecord(n) {
			return errors.New("it has none")
		}
		return nil
	})
	// A pod's own credentials name the ClusterIP.
	direct, err := os.ReadFile(s.api.DaemonKubeconfig(n.Name))
	lab.Must(s, "reading the kubeconfig", err)
	inPod := filepath.Join(s.TempDir(), "kubeconfig")
	lab.Must(s, "writing the kubeconfig",
		os.WriteFile(inPod, []byte(strings.ReplaceAll(string(direct), s.api.URL, "https://10.96.0.1:443")), 0o600))

	_ = n.Daemon.Stop(syscall.SIGKILL)
	n.Run("nft", "delete table inet "+owned.ServicesTable)
	s.Router.Run("nft", `table inet silent { chain c { type filter hook prerouting priority 0
		ip daddr 10.96.0.1 drop; }; }`)
	defer s.Router.Run("nft", "delete table inet silent")
	v := s.newService("", s.pods[1][0])
	s.restart(n, proxyFlag, "--kubeconfig", inPod)
	s.expect(s.pods[0][0].Host, v.inside(), "a2")

	s.Log("a new node of RKE2 has seen no API server, and has one on its loopback")
	_ = n.Daemon.Stop(syscall.SIGKILL)
	n.Run("nft", "delete table inet "+owned.ServicesTable)
	lab.Must(s, "removing the record", os.Remove(filepath.Join(n.DataDir, owned.ServiceProxyFile)))
	s.relayToAPIServer(n, "127.0.0.1:6443")
	s.Setenv("KUBERNETES_SERVICE_HOST", "10.96.0.1")
	s.Setenv("KUBERNETES_SERVICE_PORT", "443")
	s.restart(n, proxyFlag, "--kubeconfig", inPod)
	s.expect(s.pods[0][0].Host, v.inside(), "a2")
	s.restart(n, proxyFlag)
}

// relayToAPIServer does what RKE2's agent does, until the test ends.
func (s *scene) relayToAPIServer(n *lab.Node, address string) {
	var listener net.Listener
	lab.Must(s, "listening", n.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	s.Cleanup(func() { _ = listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		var server net.Conn
		err := n.Do(func() (err error) {
			server, err = net.Dial("tcp", strings.TrimPrefix(s.api.URL, "https://"))
			return err
		})
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, client)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
}

func nodePortConnectionOutlivesUserSpaceWireGuard(s *scene) {
	flags := []string{proxyFlag, "--encryption=wireguard"}
	for _, n := range s.Nodes {
		_ = n.Daemon.Stop(syscall.SIGTERM)
		s.StartDaemon(n, flags...)
	}
	n, visitor, v := s.Nodes[0], s.visitors[0].Host, s.newService("type: NodePort", s.pods[2][0])
	n.WaitReady()
	if !testkit.Status(s, n).Encryption.InProcess {
		s.Skip("the kernel has WireGuard, whose link outlives the daemon")
	}
	var conns []net.Conn
	for _, to := range at(n.Addrs, v.nodePort) {
		s.firstBackend(visitor, to)
		conns = append(conns, s.open(visitor, lab.TCP, to))
	}
	s.await(conns, "a3")
	s.restart(n, flags...)
	for _, conn := range conns {
		if a := exchange(conn, lab.Patience); a.who != "a3" {
			s.Errorf("after the restart, the connection to %s gets %q", conn.RemoteAddr(), a.who)
		}
	}
}
