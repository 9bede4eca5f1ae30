package fastpath

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/lab"
)

// The test does not wait for timeouts: it takes time off the conntrack entries. All
// timeouts and pauses are this many times as long, so that the test's own duration does not count.
const stretch = 20

// timeouts are those of a node with kube-proxy, in seconds.
var timeouts = map[string]int{
	"tcp_timeout_syn_sent": 120, "tcp_timeout_syn_recv": 60, "tcp_timeout_established": 86400,
	"tcp_timeout_fin_wait": 120, "tcp_timeout_close_wait": 3600, "tcp_timeout_last_ack": 30,
	"tcp_timeout_time_wait": 120, "tcp_timeout_close": 10, "tcp_timeout_max_retrans": 300,
	"tcp_timeout_unacknowledged": 300, "udp_timeout": 30, "udp_timeout_stream": 120,
}

// serviceAddrs are three Services in both families. The last one masquerades, as a NodePort does.
var serviceAddrs = [...][2]netip.Addr{
	{netip.MustParseAddr("10.96.0.1"), netip.MustParseAddr("fd00:10:96::1")},
	{netip.MustParseAddr("10.96.0.2"), netip.MustParseAddr("fd00:10:96::2")},
	{netip.MustParseAddr("10.96.0.3"), netip.MustParseAddr("fd00:10:96::3")},
}

// A packet's TTL, less baseTTL, is the number of the endpoint to which a Service would send a
// new connection. So each history changes its endpoint when it likes, and no rule is rewritten.
const baseTTL = 64

// twin is one of two clusters that differ only in --fast-path.
type twin struct {
	*world
	clientTap  *tap
	endpoints  []*tap
	conntracks []*nlsock.Socket
}

func newTwin(w *world) *twin {
	for _, n := range w.Nodes {
		for name, seconds := range timeouts {
			n.Sysctl("netfilter/nf_conntrack_"+name, fmt.Sprint(seconds*stretch))
		}
	}
	w.wantUsual(w.openToAllPods()...)
	c := &twin{world: w, clientTap: newTap(w.t, w.node, w.client).silenceKernel()}
	for _, n := range w.Nodes {
		lab.Must(w.t, "opening conntrack", n.Do(func() error {
			socket, err := nlsock.Open(unix.NETLINK_NETFILTER)
			if err == nil {
				w.t.Cleanup(socket.Close)
				c.conntracks = append(c.conntracks, socket)
			}
			return err
		}))
	}
	var rules string
	for i, pod := range []*lab.Pod{w.local, w.direct, w.tunnelled} {
		c.endpoints = append(c.endpoints, newTap(w.t, w.Nodes[i], pod).silenceKernel())
		rules += fmt.Sprintf(`ip daddr 10.96.0.0/24 ip ttl %d dnat ip to %s
			ip6 daddr fd00:10:96::/112 ip6 hoplimit %[1]d dnat ip6 to %[3]s; `, baseTTL+i, pod.Addrs[0], pod.Addrs[1])
	}
	w.node.Run("nft", fmt.Sprintf(`table inet site {
		chain in { type nat hook prerouting priority dstnat; %s }
		chain out { type nat hook postrouting priority srcnat
			ct original ip daddr %s masquerade; ct original ip6 daddr %s masquerade; }
		chain through { type filter hook forward priority filter; ct state invalid drop; }; }`,
		rules, serviceAddrs[2][0], serviceAddrs[2][1]))
	return c
}

// conntrackMessage is also the kind of message that changes an entry.
const conntrackMessage = unix.NFNL_SUBSYS_CTNETLINK << 8

// lifetimes holds, for each server port, the longest time that one of its conntrack entries has left.
type lifetimes map[uint16]time.Duration

// serverPort reads an entry's original tuple. The server is the source if conntrack picked the flow up from its packet.
func (c *twin) serverPort(tuple nlsock.Attributes) uint16 {
	addrs, ports := tuple.Get(nl.CTA_TUPLE_IP), tuple.Get(nl.CTA_TUPLE_PROTO)
	source := cmp.Or(addrs.Get(nl.CTA_IP_V4_SRC).Addr(), addrs.Get(nl.CTA_IP_V6_SRC).Addr())
	if slices.ContainsFunc(c.endpoints, func(e *tap) bool { return slices.Contains(e.pod.Addrs, source) }) {
		return ports.Get(nl.CTA_PROTO_SRC_PORT).BigUint16()
	}
	return ports.Get(nl.CTA_PROTO_DST_PORT).BigUint16()
}

// age takes a time off the entries of each server port, on all nodes, and returns what they had before.
func (c *twin) age(pauses map[uint16]time.Duration) lifetimes {
	left := lifetimes{}
	for _, socket := range c.conntracks {
		var updates []nlsock.Attributes
		list := nlsock.Message{
			Kind: conntrackMessage | nl.IPCTNL_MSG_CT_GET, Flags: unix.NLM_F_DUMP,
			Body: make([]byte, nl.SizeofNfgenmsg),
		}
		lab.Must(c.t, "listing conntrack", socket.Ask(list, func(entry []byte) {
			attributes := nlsock.Attributes(entry[nl.SizeofNfgenmsg:])
			tuple := attributes.Get(nl.CTA_TUPLE_ORIG)
			port := c.serverPort(tuple)
			if pauses[port] == 0 {
				return
			}
			has := time.Duration(attributes.Get(nl.CTA_TIMEOUT).BigUint32()) * time.Second
			left[port] = max(left[port], has/stretch)
			rest := max(has-pauses[port]*stretch, 0)
			updates = append(updates, nlsock.Attributes{entry[0], unix.NFNETLINK_V0, 0, 0}.
				AddNested(nl.CTA_TUPLE_ORIG, tuple).Add(nl.CTA_TIMEOUT, be32(uint32(rest.Seconds()))...))
		}))
		for _, err := range nlsock.Write(socket, updates, func(update, room nlsock.Attributes) nlsock.Message {
			return nlsock.Message{Kind: conntrackMessage, Body: append(room, update...)}
		}) {
			lab.Must(c.t, "ageing an entry", err)
		}
	}
	return left
}
