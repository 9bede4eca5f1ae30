package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/kernel/conntrack"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// The daemon is frozen when space is freed, so that it cannot win the race with ADD.
func firstPolicyOnAFullDiskHoldsNewPods(s *scene) {
	n := s.Nodes[1]
	s.waitEnforcing(false)
	saved := filepath.Join(s.TempDir(), "data")
	_ = n.Daemon.Stop(syscall.SIGTERM)
	lab.Must(s, "saving the data folder", exec.Command("cp", "-a", n.DataDir, saved).Run())
	lab.Must(s, "mounting a small disk", syscall.Mount("disk", n.DataDir, "tmpfs", 0, "size=4m"))
	s.Cleanup(func() { _ = syscall.Unmount(n.DataDir, syscall.MNT_DETACH) })
	lab.Must(s, "restoring the data folder", exec.Command("cp", "-a", saved+"/.", n.DataDir).Run())
	s.StartDaemon(n)
	n.WaitReady()

	filler := filepath.Join(n.DataDir, "filler")
	if err := os.WriteFile(filler, make([]byte, 8<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		s.Fatalf("filling the disk: %v", err)
	}
	s.policy("deny", denyAll)
	testkit.WaitProblem(s, n, "new pods wait", "no space")
	pod := s.schedule(n, "pod")
	n.Daemon.Signal(syscall.SIGSTOP)
	lab.Must(s, "freeing space", os.Remove(filler))
	added := make(chan error, 1)
	go func() { added <- pod.Add() }()
	select {
	case err := <-added:
		s.Errorf("ADD returned %v before the daemon could write the pod's rules", err)
		added <- nil
	case <-time.After(time.Second):
	}
	n.Daemon.Signal(syscall.SIGCONT)
	lab.Must(s, "adding the pod", <-added)
	if set, err := listSet(n, "isolated-ingress"); err != nil || !strings.Contains(set, s.hostLink(pod)) {
		s.Errorf("the pod is not isolated (%v): %s", err, set)
	}

	lab.Must(s, "deleting the pod", pod.Del())
	_ = n.Daemon.Stop(syscall.SIGTERM)
	lab.Must(s, "removing the small disk", syscall.Unmount(n.DataDir, syscall.MNT_DETACH))
	s.StartDaemon(n)
	n.WaitReady()
}

// A slow server answers a client after the client's flow was deleted.
func lateAnswerOpensNoFlowForAReusedAddress(s *scene) {
	const port = 5000
	near, far := s.Nodes[0], s.Nodes[2]
	s.policy("server", "podSelector: {matchLabels: {app: server}}, "+
		"ingress: [{from: [{podSelector: {matchLabels: {app: trusted}}}]}]")
	server, trusted := s.run(far, "server"), s.run(near, "trusted")
	newTap(s, server.Host)
	converge(s, "the policy holds",
		newTap(s, trusted.Host).udp(server.Addrs...), newTap(s, s.Nodes[1].Host).udp(server.Addrs...))
	listen := func(pod *lab.Pod) (conn *net.UDPConn) {
		lab.Must(s, "opening a socket", pod.Do(func() (err error) {
			conn, err = net.ListenUDP("udp4", &net.UDPAddr{Port: port})
			return err
		}))
		s.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	arrives := func(from, to *net.UDPConn, addr netip.Addr, patience time.Duration) bool {
		_, _ = from.WriteToUDPAddrPort([]byte(lab.Payload), netip.AddrPortFrom(addr, port))
		_ = to.SetReadDeadline(time.Now().Add(patience))
		_, err := to.Read(make([]byte, 128))
		return err == nil
	}
	serverConn, trustedConn, client := listen(server), listen(trusted), trusted.Addrs[0]
	if !arrives(trustedConn, serverConn, server.Addrs[0], lab.Patience) ||
		!arrives(serverConn, trustedConn, client, lab.Patience) {
		s.Fatal("the trusted pod has no flow")
	}

	lab.Must(s, "deleting the trusted pod", trusted.Del())
	heir := s.schedule(near, "heir")
	request(heir, trusted.Addrs)
	lab.Must(s, "adding the heir", heir.Add())
	s.API.Delete(podsOf(s.namespace) + "/trusted")
	lab.Eventually(s, "the server's node deletes the flow", func() error {
		return far.Do(func() (left error) {
			table, err := conntrack.Open()
			if err != nil {
				return err
			}
			defer table.Close()
			err = table.Each(func(flow conntrack.Flow) {
				if flow.Original.Source == netip.AddrPortFrom(client, port) {
					left = fmt.Errorf("%+v is left", flow)
				}
			})
			return errors.Join(err, left)
		})
	})
	heirConn := listen(heir)
	arrives(serverConn, heirConn, client, settle)
	if arrives(heirConn, serverConn, server.Addrs[0], 4*settle) {
		s.Error("the heir reaches the server, as if replying to its late answer")
	}
}

// It needs no API server, and spends its time waiting beside TestPolicy.
func TestBalancerThatAcceptsAndClosesIsNoHealthyAPIServer(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.IPv4)
	n := site.AddNode(site.Near)
	var balancer net.Listener
	lab.Must(t, "listening", n.Do(func() (err error) {
		balancer, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}))
	defer balancer.Close()
	go func() {
		for {
			conn, err := balancer.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	lab.Must(t, "writing a kubeconfig", os.WriteFile(kubeconfig, fmt.Appendf(nil, `{apiVersion: v1, kind: Config,
		current-context: lab, contexts: [{name: lab, context: {cluster: lab}}],
		clusters: [{name: lab, cluster: {server: "https://%s"}}]}`, balancer.Addr()), 0o600))
	n.StartDaemon(testkit.Bin("podwayd"), "--kubeconfig", kubeconfig)

	has := func(s testkit.DaemonStatus, kind, words string) bool {
		return slices.ContainsFunc(s.Problems, func(p struct{ Kind, Message string }) bool {
			return p.Kind == kind && strings.Contains(p.Message, words)
		})
	}
	both := func(s testkit.DaemonStatus) bool {
		return has(s, "APIUnavailable", "no answer") && has(s, "NetworkPolicyNotEnforced", "no answer")
	}
	testkit.WaitStatus(t, n, "reports both problems", both)
	for range 50 { // longer than the watches' back-off
		if s := testkit.Status(t, n); !both(s) {
			t.Fatalf("a problem has cleared: %+v", s.Problems)
		}
		time.Sleep(150 * time.Millisecond)
	}
}
