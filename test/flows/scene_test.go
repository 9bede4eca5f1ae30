package flows

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("nft"), testkit.Tool("ip"),
		testkit.Tool("kube-proxy"), testkit.Tool("iptables"), testkit.Tool("helm"))
}

// flow has the keys that the docs promise.
type flow struct {
	Time, First                           time.Time
	Node, Protocol, Service, Verdict      string
	From, To                              end
	Via                                   netip.Addr
	Port                                  uint16
	Connections, BytesSent, BytesReceived int
	Direction                             string
	Isolated                              bool
	AllowedBy                             []string
	IsolatedBy                            []struct{ Namespace, Name string }
}

type end struct {
	Address              netip.Addr
	Pod                  struct{ Namespace, Name string }
	Workload, Name, Node string
}

// scene is a cluster, and an operator on its router.
type scene struct {
	*testkit.Cluster
	t *testing.T
	// everywhere has the flags with which podwayctl reaches all nodes.
	everywhere []string
}

func newScene(t *testing.T, c *testkit.Cluster) scene {
	script := "case $1 in\n"
	for _, n := range c.Nodes {
		script += fmt.Sprintf("%s) exec nsenter --net=%s %q $2 --data-dir %q;;\n",
			n.Name, n.Path, testkit.Bin("podwayctl"), n.DataDir)
	}
	enter := filepath.Join(t.TempDir(), "enter")
	lab.Must(t, "writing a script", os.WriteFile(enter, []byte(script+"esac\n"), 0o755))
	source := []string{"--cluster-file", c.File}
	if c.API != nil {
		source = []string{"--kubeconfig", c.API.Kubeconfig(testkit.AdminToken)}
	}
	return scene{c, t, append(source, "--exec", "sh "+enter+" {node}")}
}

type outcome struct {
	out, errOut string
	status      int
}

// ctl runs podwayctl on a node, or with nil for the whole cluster.
func (s scene) ctl(on *lab.Node, args ...string) outcome {
	cmd, host := s.command(on, args...)
	var out, errOut bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errOut
	_ = host.Do(cmd.Run) // the status tells
	return outcome{out.String(), errOut.String(), cmd.ProcessState.ExitCode()}
}

func (s scene) command(on *lab.Node, args ...string) (*exec.Cmd, *lab.Host) {
	if on == nil {
		return exec.Command(testkit.Bin("podwayctl"), append(args, s.everywhere...)...), s.Router
	}
	return exec.Command(testkit.Bin("podwayctl"), append(args, "--data-dir", on.DataDir)...), on.Host
}

func (s scene) want(o outcome, status int, words ...string) {
	s.t.Helper()
	if o.status != status || !testkit.ContainsAll(strings.Join(strings.Fields(o.out+o.errOut), " "), words...) {
		s.t.Errorf("want status %d and %q, got %d:\n%s%s", status, words, o.status, o.errOut, o.out)
	}
}

func parse(lines string) (flows []flow, err error) {
	for line := range strings.Lines(lines) {
		var f flow
		if err := json.Unmarshal([]byte(line), &f); err != nil {
			return nil, fmt.Errorf("%w: %s", err, line)
		}
		flows = append(flows, f)
	}
	return flows, nil
}

// verdicts counts connections by verdict.
type verdicts map[string]int

// sum adds up flows. Its other keys are those of the last flow.
func sum(flows []flow) (total flow, counted verdicts) {
	counted = verdicts{}
	for _, f := range flows {
		counted[f.Verdict] += f.Connections
		f.Connections += total.Connections
		f.BytesSent += total.BytesSent
		f.BytesReceived += total.BytesReceived
		total = f
	}
	return total, counted
}

// until asks for flows until they pass a check. It rests between questions, each of which starts four processes.
func (s scene) until(on *lab.Node, filters string, check func([]flow) error) (flows []flow) {
	s.t.Helper()
	lab.Eventually(s.t, "flows "+filters, func() (err error) {
		o := s.ctl(on, append([]string{"flows", "-o", "json"}, strings.Fields(filters)...)...)
		flows, err = parse(o.out)
		if err == nil {
			err = check(flows)
		}
		if err != nil {
			time.Sleep(time.Second)
			return fmt.Errorf("%w\n%s%.3000s", err, o.errOut, o.out)
		}
		return nil
	})
	return flows
}

// expect waits until the flows have exactly these connections, and returns their sum.
func (s scene) expect(on *lab.Node, filters string, want verdicts) flow {
	s.t.Helper()
	total, _ := sum(s.until(on, filters, func(flows []flow) error {
		if _, got := sum(flows); fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("the connections are %v, want %v", got, want)
		}
		return nil
	}))
	return total
}

// serve answers each TCP connection with three bytes for each that it gets.
func (s scene) serve(h *lab.Host, port uint16) {
	var listener net.Listener
	lab.Must(s.t, "listening", h.Do(func() (err error) {
		listener, err = net.Listen("tcp", fmt.Sprint(":", port))
		return err
	}))
	s.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(io.MultiWriter(conn, conn, conn), conn)
			}()
		}
	}()
}

func (s scene) dial(from *lab.Host, network string, to netip.Addr, port uint16) net.Conn {
	s.t.Helper()
	conn, err := from.DialContext(s.t.Context(), network, netip.AddrPortFrom(to, port).String())
	lab.Must(s.t, "connecting", err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// exchange sends a number of KiB to serve, and reads the answers.
func (s scene) exchange(conn net.Conn, kib int) {
	s.t.Helper()
	buffer := make([]byte, 3<<10)
	for range kib {
		_, err := conn.Write(buffer[:1<<10])
		if err == nil {
			_, err = io.ReadFull(conn, buffer)
		}
		lab.Must(s.t, "exchanging data", err)
	}
}

// call makes a short connection to serve.
func (s scene) call(from *lab.Host, to netip.Addr, port uint16) {
	s.t.Helper()
	conn := s.dial(from, "tcp", to, port)
	s.exchange(conn, 1)
	_ = conn.Close()
}

// fail makes a TCP connection that must not work. It lasts long enough for the SYN to be repeated.
func (s scene) fail(from *lab.Host, to netip.Addr, port uint16) {
	s.t.Helper()
	if _, err := from.Reach(lab.TCP, netip.AddrPortFrom(to, port), 1300*time.Millisecond); err == nil {
		s.t.Fatalf("%s port %d answers", to, port)
	}
}

// scan sends one UDP packet to each of a number of addresses and ports, from 198.18.0.0 on.
func scan(t testing.TB, from *lab.Host, first, count int) {
	lab.Must(t, "scanning", from.Do(func() error {
		conn, err := net.ListenUDP("udp4", nil)
		if err != nil {
			return err
		}
		defer conn.Close()
		for i := first; i < first+count && err == nil; i++ {
			addr := netip.AddrFrom4([4]byte{198, 18, byte(i >> 16), byte(i >> 8)})
			_, err = conn.WriteToUDPAddrPort([]byte("x"), netip.AddrPortFrom(addr, 1000+uint16(i&0xff)))
		}
		return err
	}))
}

// dropScans has a node drop what scan sends, before conntrack keeps an entry for it.
func dropScans(n *lab.Node) {
	n.Run("nft", "add table ip theirs; add chain ip theirs forward { type filter hook forward priority 0; }; "+
		"add rule ip theirs forward ip daddr 198.18.0.0/15 drop")
}
