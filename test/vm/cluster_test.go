//go:build vm

package vm

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const openPort, closedPort = 9001, 9002

// serveSCTP answers each association with the client's address.
func serveSCTP(t *testing.T, h *lab.Host, port int) {
	var listener int
	lab.Must(t, "listening for SCTP", h.Do(func() (err error) {
		if listener, err = unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC,
			unix.IPPROTO_SCTP); err != nil {
			return err
		}
		return errors.Join(unix.Bind(listener, &unix.SockaddrInet6{Port: port}), unix.Listen(listener, 16))
	}))
	t.Cleanup(func() { _ = unix.Shutdown(listener, unix.SHUT_RDWR) })
	go func() {
		defer unix.Close(listener)
		for {
			conn, client, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
			if errors.Is(err, unix.EINTR) {
				continue
			} else if err != nil {
				return
			}
			_, _ = unix.Write(conn, client.(*unix.SockaddrInet6).Addr[:])
			_ = unix.Close(conn)
		}
	}()
}

func sockaddr(a netip.Addr, port int) (family int, _ unix.Sockaddr) {
	if a.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: a.As4(), Port: port}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: a.As16(), Port: port}
}

// reachSCTP fails unless the server answers, and saw the client's own address.
func reachSCTP(h *lab.Host, from, to netip.Addr, port int) error {
	const timeout = 5 * time.Second
	return h.Do(func() error {
		family, local := sockaddr(from, 0)
		_, remote := sockaddr(to, port)
		conn, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_SCTP)
		if err != nil {
			return err
		}
		defer unix.Close(conn)
		if err := unix.Bind(conn, local); err != nil {
			return err
		}
		if err := unix.Connect(conn, remote); err != nil && !errors.Is(err, unix.EINPROGRESS) {
			return err
		}
		var seen [16]byte
		for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			if n, _ := unix.Read(conn, seen[:]); n > 0 {
				if got := netip.AddrFrom16(seen).Unmap(); got != from {
					return fmt.Errorf("%s saw %s as %s", to, from, got)
				}
				return nil
			}
		}
		return fmt.Errorf("no answer from port %d of %s", port, to)
	})
}

func waitSCTP(t *testing.T, h *lab.Host, from, to []netip.Addr, port int) {
	t.Helper()
	for family := range from {
		lab.Eventually(t, h.Name+" gets through by SCTP", func() error {
			return reachSCTP(h, from[family], to[family], port)
		})
	}
}

func TestSCTPReachesAPodAndItsHostPort(t *testing.T) {
	const hostPort = 9090
	c := testkit.NewFileCluster(t, twoNodes(t)).Start()
	server, client := c.Nodes[0].NewPod("server"), c.Nodes[1].AddPod("client")
	server.Runtime.CapabilityArgs = map[string]any{
		"portMappings": []map[string]any{{"hostPort": hostPort, "containerPort": openPort, "protocol": "sctp"}},
	}
	lab.Must(t, "adding a pod", server.Add())
	serveSCTP(t, server.Host, openPort)
	waitSCTP(t, client.Host, client.Addrs, server.Addrs, openPort)
	waitSCTP(t, client.Host, client.Addrs, server.Node.Addrs, hostPort)
	waitSCTP(t, c.Outside, c.OutsideAddrs, server.Node.Addrs, hostPort)
}

func startIPVS(c *testkit.Cluster, n *lab.Node) *lab.Process {
	return n.Start(c.API.KubeProxy(n, "ipvs"))
}

// The cases share an API server, which is slow to start under emulation.
func TestNetworkPolicy(t *testing.T) {
	site := lab.NewSite(t, lab.DualStack)
	n := site.AddNode(site.Near)
	c := testkit.NewCluster(t, site).Start()
	pod := func(name string) *lab.Pod {
		c.API.Create("/api/v1/namespaces/default/pods",
			fmt.Sprintf("{metadata: {name: %s, labels: {app: %[1]s}}, spec: {nodeName: %s, containers: [{name: main, "+
				"image: none}]}}", name, n.Name))
		return n.AddPod(name)
	}
	server, client := pod("server"), pod("client")

	t.Run("tells SCTP ports apart", func(t *testing.T) {
		serveSCTP(t, server.Host, openPort)
		serveSCTP(t, server.Host, closedPort)
		waitSCTP(t, client.Host, client.Addrs, server.Addrs, closedPort)
		c.API.Apply(
			fmt.Sprintf(
				`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: sctp, namespace: default},
			spec: {podSelector: {matchLabels: {app: server}},
				ingress: [{ports: [{protocol: SCTP, port: %d}, {protocol: TCP, port: %d}]}]}}`, openPort, closedPort))
		for family := range client.Addrs {
			lab.Eventually(t, "the other port is closed", func() error {
				if reachSCTP(client.Host, client.Addrs[family], server.Addrs[family], closedPort) == nil {
					return errors.New("it answers")
				}
				return nil
			})
		}
		waitSCTP(t, client.Host, client.Addrs, server.Addrs, openPort)
	})
}
