package policy

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// The daemon is frozen, so the moment after the flush lasts.
func aFlushLetsNoPodForgeItsAddress(s *scene) {
	const tunnelPort = 4789
	n := s.Nodes[0]
	s.policy("server", "podSelector: {matchLabels: {app: server}}, "+
		"ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}]}]")
	server, friend, forger := s.run(n, "server"), s.run(n, "friend"), s.run(n, "forger")
	newTap(s, server.Host)
	newTap(s, s.Outside)
	allowed, forged := newTap(s, friend.Host).udp(server.Addrs[1]), newTap(s, forger.Host).udp(server.Addrs[1])
	converge(s, "the policy holds", allowed, forged)
	// IPv4 has the kernel's rp_filter behind the rule, and IPv6 has nothing.
	ip := testkit.Path("ip")
	forger.Run(ip, "addr", "add", friend.Addrs[1].String()+"/128", "dev", "eth0", "nodad")
	forger.Run(ip, "addr", "change", forger.Addrs[1].String()+"/128", "dev", "eth0", "preferred_lft", "0", "nodad")

	// The ID stands where a UDP probe has it, in place of the flags of VXLAN.
	tunnelPacket := func(vni uint32) (id uint32) {
		id = idBase + lastID.Add(1)
		tunnel := netip.AddrPortFrom(s.Nodes[1].Addrs[0], tunnelPort)
		conn, err := friend.DialContext(s.Context(), "udp", tunnel.String())
		lab.Must(s, "opening a socket", err)
		defer conn.Close()
		_, err = conn.Write(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, id), vni<<8))
		lab.Must(s, "sending", err)
		return id
	}
	newTap(s, s.Nodes[1].Host)
	for _, frozen := range s.Nodes[:2] {
		frozen.Daemon.Signal(syscall.SIGSTOP)
		defer frozen.Daemon.Signal(syscall.SIGCONT)
		nft(frozen, "flush ruleset")
	}
	stream(s, allowed...)()
	flood(s, forged...)()
	ours, other := tunnelPacket(owned.VNI), tunnelPacket(owned.VNI+1)
	lab.Eventually(s, "a packet of another tunnel arrives", func() error {
		if !hasArrived(other) {
			return errors.New("it has not")
		}
		return nil
	})
	if hasArrived(ours) {
		s.Error("a pod has sent a packet of Podway's tunnel")
	}
}
