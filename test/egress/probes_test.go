package egress

import (
	"fmt"
	"io"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/lab"
)

// exchange sends a datagram of some size, and waits for one that is at least as large.
func exchange(session *lab.Session, size int) error {
	_ = session.SetDeadline(time.Now().Add(attempt / 4))
	if _, err := session.Write(make([]byte, size)); err != nil {
		return err
	}
	n, err := session.Read(make([]byte, 2*size))
	if err == nil && n < size {
		return fmt.Errorf("the answer has %d bytes", n)
	}
	return err
}

func get(t *testing.T, n *lab.Node, path string) string {
	response, err := n.HTTP().Get(lab.HealthURL + path)
	lab.Must(t, "asking for "+path, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	lab.Must(t, "reading "+path, err)
	return string(page)
}

// shortestTimeout returns how soon conntrack on one of the nodes would forget a connection. It is 0 if one has done so.
func shortestTimeout(t *testing.T, session *lab.Session, nodes ...*lab.Node) time.Duration {
	client, shortest := netip.MustParseAddrPort(session.LocalAddr().String()), time.Duration(1<<62)
	for _, n := range nodes {
		var flows []*netlink.ConntrackFlow
		lab.Must(t, "listing connections", n.Do(func() (err error) {
			flows, err = netlink.ConntrackTableList(netlink.ConntrackTable, netlink.FAMILY_V4)
			return err
		}))
		var timeout time.Duration
		for _, flow := range flows {
			if flow.Forward.SrcIP.Equal(client.Addr().AsSlice()) && flow.Forward.SrcPort == client.Port() {
				timeout = max(timeout, time.Duration(flow.TimeOut)*time.Second)
			}
		}
		shortest = min(shortest, timeout)
	}
	return shortest
}
