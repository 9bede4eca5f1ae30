package egress

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"

	"github.com/podway/podway/internal/lab"
)

// waitFast waits until the forward hook of no node sees a session's packets.
func (w *world) waitFast(session *lab.Session) {
	w.t.Helper()
	port := netip.MustParseAddrPort(session.LocalAddr().String()).Port()
	lab.Eventually(w.t, fmt.Sprint("the fast path carries ", session.LocalAddr(), " to ", session.RemoteAddr()),
		func() error { return w.checkFast(session, port) })
}

func (w *world) checkFast(session *lab.Session, port uint16) error {
	for _, n := range w.Nodes {
		n.Run("nft", fmt.Sprintf(`table inet seen; delete table inet seen; table inet seen {
			chain through { type filter hook forward priority 0;
			meta l4proto { tcp, udp } ct original proto-src %d counter; }; }`, port))
	}
	for range 3 {
		if err := session.Exchange(attempt); err != nil {
			return err
		}
	}
	for _, n := range w.Nodes {
		if out := n.Run("nft", "list table inet seen"); !strings.Contains(out, "packets 0 ") {
			return fmt.Errorf("%s has forwarded some:\n%s", n.Name, out)
		}
	}
	return nil
}

// echoBulk sends enough for batches of segments in both directions.
func echoBulk(session *lab.Session) error {
	sent, got := make([]byte, 1<<20), make([]byte, 1<<20)
	_, _ = rand.Read(sent)
	_ = session.SetDeadline(time.Now().Add(lab.Patience))
	go func() { _, _ = session.Write(sent) }()
	if _, err := io.ReadFull(session, got); err != nil {
		return err
	}
	if !bytes.Equal(sent, got) {
		return fmt.Errorf("the echo from %s differs", session.RemoteAddr())
	}
	return nil
}

// takesTheFastPath also checks the connections within the cluster, whose packets have to pass the pod's routing rule.
// Conntrack would soon forget one of which it saw a single direction.
func (s *scene) takesTheFastPath() {
	for _, pod := range s.shop {
		to := []netip.AddrPort{s.partner(shop4), s.partner(shop6), netip.AddrPortFrom(s.plain.Addrs[0], lab.EchoPort)}
		for i, server := range to {
			session, err := pod.Dial(lab.TCP, server, lab.Patience)
			lab.Must(s.t, "dialling", err)
			want := []string{shop4, shop6, pod.Addrs[0].String()}[i]
			if session.Seen.String() != want {
				s.t.Errorf("%s sees %s as %s, want %s", server, pod.Name, session.Seen, want)
			}
			s.waitFast(session)
			lab.Must(s.t, "sending a megabyte", echoBulk(session))
			_ = session.Close()
		}
	}
}

// inheritsNoConnection gives a pod of shop the address of one whose connection was masqueraded.
func (s *scene) inheritsNoConnection() {
	n := s.Nodes[2]
	old := n.AddPod("last-owner")
	session, err := old.Dial(lab.UDP, netip.AddrPortFrom(s.OutsideAddrs[0], lab.EchoPort), lab.Patience)
	lab.Must(s.t, "dialling", err)
	defer session.Close()
	lab.Must(s.t, "deleting the pod", old.Del())
	heir := n.NewPod("shop/heir")
	heir.Runtime.CapabilityArgs = map[string]any{"ips": []string{old.Addrs[0].String()}}
	lab.Must(s.t, "adding the pod", heir.Add())
	if shortestTimeout(s.t, session, n) > 0 {
		s.t.Errorf("after ADD, %s still has the connection of the last pod with %s", n.Name, heir.Addrs[0])
	}
}
