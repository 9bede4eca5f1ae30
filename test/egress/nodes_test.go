package egress

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// addPeer registers a Node behind the router, on which nothing runs.
func addPeer(api *testkit.APIServer, i int) error {
	podRange := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(128 + i>>8), byte(i), 0}), 24)
	node := testkit.NodeObject(fmt.Sprintf("worker-%05d", i),
		[]netip.Addr{netip.AddrFrom4([4]byte{172, 16, byte(i / 250), byte(1 + i%250)})}, []netip.Prefix{podRange})
	node.Annotations = map[string]string{
		owned.NodeAnnotation: fmt.Sprintf(`{"version":1,"ranges":[%q],"egress":{}}`, podRange),
	}
	object, _ := json.Marshal(node)
	_, err := api.Request(http.MethodPost, "/api/v1/nodes", "application/json", string(object))
	return err
}

// followsNodes checks the holder's writes for single Nodes, which do not read the kernel.
func (s *scene) followsNodes() {
	holder := s.holder(shop4, s.Nodes...)
	// Each address is in the sets of nodes and of senders, and is the endpoint of a MAC.
	wait := func(counts map[string]int) {
		s.t.Helper()
		lab.Eventually(s.t, "the holder follows the Nodes", func() error {
			out := holder.Sh("nft list table inet podway-egress; ip route show table 11220")
			endpoints, err := holder.Netlink.NeighList(holder.Link("pw-egress").Attrs().Index, unix.AF_BRIDGE)
			if err != nil {
				return err
			}
			out += fmt.Sprint(endpoints)
			for text, want := range counts {
				if got := strings.Count(out, text); got != want {
					return fmt.Errorf("it has %q %d times, want %d:\n%s", text, got, want, out)
				}
			}
			return nil
		})
	}
	for _, i := range []int{10, 20} {
		lab.Must(s.t, "creating a Node", addPeer(s.API, i))
	}
	wait(map[string]int{"172.16.0.11": 3, "172.16.0.21": 3, "10.128.10.0/24": 2, "10.128.20.0/24": 2})
	s.API.Patch("/api/v1/nodes/worker-00010/status",
		`{"status":{"addresses":[{"type":"InternalIP","address":"172.16.0.99"}]}}`)
	s.API.Delete("/api/v1/nodes/worker-00020")
	wait(map[string]int{"172.16.0.11": 0, "172.16.0.99": 3, "172.16.0.21": 0, "10.128.10.0/24": 2, "10.128.20.0": 0})
	s.API.Delete("/api/v1/nodes/worker-00010")
	wait(map[string]int{"172.16.0.": 0, "10.128.": 0})
}

// deletedHolderYields deletes the holder's Node, while its daemon runs on.
func (w *world) deletedHolderYields(pods []*lab.Pod) {
	old := w.holder(shop4, w.Nodes...)
	w.API.Delete("/api/v1/nodes/" + old.Name)
	next := w.holder(shop4, w.without(old)...)
	addr, mac := netip.MustParseAddr(shop4), next.Link("eth0").Attrs().HardwareAddr.String()
	neighbour := lab.NewHost(w.t, "neighbour")
	w.Near.Plug(neighbour, "eth0", lab.Prefixes("192.168.1.99/24")...)
	lab.Eventually(w.t, "only "+next.Name+" answers for the address", func() error {
		answers, err := testkit.AskARP(neighbour, addr)
		if err == nil && !slices.Equal(answers[addr], []string{mac}) {
			return fmt.Errorf("the answers are %v, want one with %s", answers[addr], mac)
		}
		return err
	})
	w.waitLeaves(shop4, podsNotOn(old, pods)...)
	w.API.AddNode(old.Name, old.Addrs, old.Ranges)
	w.waitLeaves(shop4, pods...)
}
