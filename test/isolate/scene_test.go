package isolate

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m, testkit.Podway, testkit.Tool("nft")) }

const (
	hostPort = 8080
	// silence is how long a test listens for packets that must not come.
	silence = 150 * time.Millisecond
)

// scene is a suspect pod on the first node, and a neighbour on each node. No policy exists, and no API server.
type scene struct {
	*testkit.Cluster
	t          *testing.T
	node       *lab.Node
	suspect    *lab.Pod
	neighbours []*lab.Pod
}

func newScene(t *testing.T, flags ...string) *scene {
	t.Parallel()
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start(flags...)
	s := &scene{Cluster: c, t: t, node: c.Nodes[0], neighbours: c.AddPods()}
	s.suspect = s.sandbox("uid-1")
	lab.Must(t, "adding the suspect", s.suspect.Add())
	return s
}

// sandbox returns a sandbox of the pod shop/web that has no network yet.
func (s *scene) sandbox(uid string) *lab.Pod {
	pod := s.node.NewPod("shop/web")
	pod.Runtime.Args = append(pod.Runtime.Args, [2]string{"K8S_POD_UID", uid})
	pod.Runtime.CapabilityArgs = lab.HostPort(hostPort)
	return pod
}

// ctl runs podwayctl on the node, with no kubeconfig, and wants an exit status and some words.
func (s *scene) ctl(status int, words []string, args ...string) string {
	s.t.Helper()
	out, err := s.try(status, words, args...)
	lab.Must(s.t, "running podwayctl", err)
	return out
}

func (s *scene) try(status int, words []string, args ...string) (string, error) {
	out, err := s.node.Try(testkit.Bin("podwayctl"), append(args, "--data-dir", s.node.DataDir)...)
	got := 0
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		got = exit.ExitCode()
	}
	if got != status || !testkit.ContainsAll(out, words...) {
		return out, fmt.Errorf("%q: want status %d and %q, got %d: %s", args, status, words, got, out)
	}
	return out, nil
}

func (s *scene) nft(script string) string { return s.node.Run(testkit.Path("nft"), script) }

func echo(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, lab.EchoPort) }

// way is a connection that could be opened.
type way struct {
	from *lab.Host
	to   netip.AddrPort
}

// ways returns all that lead into or out of the suspect, but for those from its own node.
func (s *scene) ways() (ways []way) {
	add := func(from *lab.Host, to []netip.Addr) {
		for _, addr := range to {
			ways = append(ways, way{from, echo(addr)})
		}
	}
	for _, pod := range s.neighbours {
		add(pod.Host, s.suspect.Addrs)
		add(s.suspect.Host, pod.Addrs)
	}
	add(s.Nodes[1].Host, s.suspect.Addrs)
	add(s.suspect.Host, s.OutsideAddrs)
	add(s.suspect.Host, []netip.Addr{owned.NodeAddr(s.node.Ranges[0]), owned.NodeAddr(s.node.Ranges[1])})
	return ways
}

// open returns a TCP and a UDP session on each way, and one through the hostPort.
func (s *scene) open() (sessions []*lab.Session) {
	s.t.Helper()
	dial := func(w way, transport lab.Transport) {
		lab.Eventually(s.t, fmt.Sprint(w.from.Name, " reaches ", w.to), func() error {
			session, err := w.from.Dial(transport, w.to, 2*time.Second)
			if err == nil {
				s.t.Cleanup(func() { _ = session.Close() })
				sessions = append(sessions, session)
				err = session.Exchange(2 * time.Second)
			}
			return err
		})
	}
	for _, w := range s.ways() {
		dial(w, lab.TCP)
		dial(w, lab.UDP)
	}
	dial(way{s.Outside, netip.AddrPortFrom(s.node.Addrs[0], hostPort)}, lab.TCP)
	return sessions
}

// wantCutOff sends on the open sessions and on new ones. It looks at each direction alone: no packet may
// arrive in the suspect, and none of the suspect's may arrive anywhere.
func (s *scene) wantCutOff(when string, sessions []*lab.Session) {
	s.t.Helper()
	secret := []byte("secret " + when)
	carries := func(f testkit.Frame) bool { return bytes.Contains(f, secret) }
	leaving := slices.Concat(secret, []byte(" leaves"))
	inside := testkit.StartCapture(s.t, s.suspect.Host)
	outside := map[string]*testkit.Capture{}
	for _, h := range []*lab.Host{s.neighbours[0].Host, s.Nodes[1].Host, s.Nodes[2].Host, s.Outside} {
		outside[h.Name] = testkit.StartCapture(s.t, h)
	}
	atNode := s.listenOnNode()

	send := func(conn net.Conn) {
		local := netip.MustParseAddrPort(conn.LocalAddr().String()).Addr()
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		if slices.Contains(s.suspect.Addrs, local) {
			_, _ = conn.Write(leaving)
		} else {
			_, _ = conn.Write(secret)
		}
	}
	for _, session := range sessions {
		send(session.Conn)
	}
	var dialling sync.WaitGroup
	for _, w := range append(s.ways(), way{s.suspect.Host, atNode.to}) {
		conn, err := w.from.DialContext(s.t.Context(), "udp", w.to.String())
		lab.Must(s.t, "opening a socket", err)
		send(conn)
		_ = conn.Close()
		dialling.Go(func() {
			if _, err := w.from.Reach(lab.TCP, w.to, silence); err == nil {
				s.t.Errorf("%s: %s connects to %s", when, w.from.Name, w.to)
			}
		})
	}
	dialling.Wait()

	if n := inside.Count(func(f testkit.Frame) bool { return carries(f) && !bytes.Contains(f, leaving) }); n > 0 {
		s.t.Errorf("%s: %d packets arrive in the pod", when, n)
	}
	for name, capture := range outside {
		if n := capture.Count(func(f testkit.Frame) bool { return bytes.Contains(f, leaving) }); n > 0 {
			s.t.Errorf("%s: %d of the pod's packets arrive on %s", when, n, name)
		}
	}
	if atNode.received() {
		s.t.Errorf("%s: the pod's packets arrive at a socket of its node", when)
	}
}

type listener struct {
	net.PacketConn
	to netip.AddrPort
}

func (s *scene) listenOnNode() (l listener) {
	lab.Must(s.t, "listening", s.node.Do(func() (err error) {
		l.PacketConn, err = net.ListenPacket("udp", netip.AddrPortFrom(s.node.Addrs[0], 0).String())
		return err
	}))
	s.t.Cleanup(func() { _ = l.Close() })
	l.to = netip.MustParseAddrPort(l.LocalAddr().String())
	return l
}

func (l listener) received() bool {
	_ = l.SetDeadline(time.Now().Add(10 * time.Millisecond))
	_, _, err := l.ReadFrom(make([]byte, 100))
	return err == nil
}

// wantProbes checks that the node reaches the suspect, after it has forgotten the suspect's MAC.
func (s *scene) wantProbes(when string) {
	s.t.Helper()
	for _, h := range []*lab.Host{s.node.Host, s.suspect.Host} {
		neighbours, err := h.Netlink.NeighList(0, unix.AF_UNSPEC)
		lab.Must(s.t, "listing neighbours", err)
		for _, neighbour := range neighbours {
			if neighbour.State&(unix.NUD_PERMANENT|unix.NUD_NOARP) == 0 {
				_ = h.Netlink.NeighDel(&neighbour)
			}
		}
	}
	for _, addr := range s.suspect.Addrs {
		for _, transport := range []lab.Transport{lab.TCP, lab.UDP} {
			_, err := s.node.Reach(transport, echo(addr), lab.Patience)
			lab.Must(s.t, fmt.Sprintf("%s: the node's %s probe of %s", when, transport, addr), err)
		}
	}
}

// otherFramesArrive reports whether the node's stack gets a frame of the suspect's that is not IP.
func (s *scene) otherFramesArrive() bool {
	const experimental = 0x88b6
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, experimental))
	socket := func(h *lab.Host) (fd int) {
		lab.Must(s.t, "opening a packet socket", h.Do(func() (err error) {
			fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, int(protocol))
			return err
		}))
		s.t.Cleanup(func() { _ = unix.Close(fd) })
		return fd
	}
	receiver, sender := socket(s.node.Host), socket(s.suspect.Host)
	lab.Must(s.t, "sending a frame", unix.Sendto(sender, []byte(lab.Payload), 0, &unix.SockaddrLinklayer{
		Protocol: protocol, Ifindex: s.suspect.Link("eth0").Attrs().Index,
		Halen: 6, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
	}))
	time.Sleep(silence)
	_, _, err := unix.Recvfrom(receiver, make([]byte, 1500), unix.MSG_DONTWAIT)
	return err == nil
}
