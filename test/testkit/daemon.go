package testkit

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
)

// DaemonStatus is the part of a daemon's JSON that tests look at.
type DaemonStatus struct {
	Ready             bool
	MTU               int
	Underlay          struct{ Link string }
	Refusal           string
	Peers, PeerHealth map[string]int
	Ranges            []struct {
		Range         string
		Extra, Closed bool
	}
	Counters   struct{ Syncs, Repairs, Writes int }
	Problems   []struct{ Kind, Message string }
	FastPath   struct{ State, Reason string }
	Encryption struct {
		PublicKey                string
		InProcess                bool
		NotProved, OnlyEncrypted int
	}
}

// AskDaemon makes a request on a daemon's socket.
func AskDaemon(n *lab.Node, method, path string) ([]byte, error) {
	client := http.Client{Timeout: lab.Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", owned.StatusSocket(n.DataDir))
		},
	}}
	request, err := http.NewRequest(method, "http://podwayd"+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", response.Status, body)
	}
	return body, err
}

// WaitStatus waits until a daemon's status passes a check, and returns it.
func WaitStatus(t lab.T, n *lab.Node, what string, ok func(DaemonStatus) bool) (s DaemonStatus) {
	t.Helper()
	lab.Eventually(t, n.Name+" "+what, func() error {
		body, err := AskDaemon(n, http.MethodGet, "/v1/status")
		s = DaemonStatus{}
		if err == nil {
			err = json.Unmarshal(body, &s)
		}
		if err == nil && !ok(s) {
			err = fmt.Errorf("its status is %+v", s)
		}
		return err
	})
	return s
}

// Status returns a daemon's status.
func Status(t lab.T, n *lab.Node) DaemonStatus {
	t.Helper()
	return WaitStatus(t, n, "answers", func(DaemonStatus) bool { return true })
}

// WaitProblem waits for a problem whose message holds all the words.
func WaitProblem(t lab.T, n *lab.Node, words ...string) {
	t.Helper()
	WaitStatus(t, n, fmt.Sprintf("reports %q", words), func(s DaemonStatus) bool {
		return slices.ContainsFunc(s.Problems, func(p struct{ Kind, Message string }) bool {
			return ContainsAll(p.Message, words...)
		})
	})
}

// WaitWell waits until a daemon reports no problem.
func WaitWell(t lab.T, n *lab.Node) {
	t.Helper()
	WaitStatus(t, n, "has no problem", func(s DaemonStatus) bool { return len(s.Problems) == 0 })
}

// RouteLink returns the link of the main table's route to exactly this prefix,
// "lo" if it is an unreachable route, and "" if there is none.
func RouteLink(h *lab.Host, to netip.Prefix) string {
	routes, _ := h.Netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Dst: netipx.PrefixIPNet(to)},
		netlink.RT_FILTER_DST)
	for _, r := range routes {
		if link, err := h.Netlink.LinkByIndex(max(r.LinkIndex, 1)); err == nil {
			return link.Attrs().Name
		}
	}
	return ""
}

// WaitRoutes waits until RouteLink gives a link for each of the prefixes.
func WaitRoutes(t lab.T, h *lab.Host, link string, to ...netip.Prefix) {
	t.Helper()
	for _, prefix := range to {
		lab.Eventually(t, fmt.Sprintf("%s routes %s by %q", h.Name, prefix, link), func() error {
			if got := RouteLink(h, prefix); got != link {
				return fmt.Errorf("it is by %q", got)
			}
			return nil
		})
	}
}
