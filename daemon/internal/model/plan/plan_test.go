package plan_test

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	. "github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/model/plan/plantest"
)

var prefix, addr = netip.MustParsePrefix, netip.MustParseAddr

var node, input, self = plantest.Node, plantest.Input, plantest.Self

func TestOwnRangeIsRefusedWithTheCause(t *testing.T) {
	older := node("older", 0, "192.168.2.9", "10.244.8.0/22", false)
	for cidr, want := range map[string]string{
		"10.244.1.0/24":  "",
		"10.100.0.0/24":  "overlaps service range 10.96.0.0/12 (--service-cidr)",
		"10.244.9.0/24":  "overlaps pod range 10.244.8.0/22 of the older node older",
		"10.244.0.0/16":  "overlaps pod range 10.244.8.0/22 of the older node older",
		"192.168.2.0/24": "covers 192.168.2.9, the address of node older",
		"192.168.1.0/29": "covers 192.168.1.1, the gateway of node self",
		"172.20.0.0/24":  "covers 172.20.0.53, the DNS server of node self",
		"10.244.1.0/31":  "has no room for a pod",
		"127.1.0.0/24":   "reserved range 127.0.0.0/8",
	} {
		in := input(node("self", 1, "192.168.1.11", cidr, false), older)
		in.Answering = map[netip.Addr]bool{older.InternalIPs[0]: true}
		l := in.Local()
		if refused := want != ""; refused != (l.Refusal != "") || !strings.Contains(l.Refusal, want) ||
			refused != (len(l.Serves)+len(l.Covered) == 0) {
			t.Errorf("%s: the plan is %+v, want the refusal %q", cidr, l, want)
		}
	}
}

func TestRefusedRangeIsStillServedWherePodsRun(t *testing.T) {
	in := input(node("self", 1, "192.168.1.11", "10.100.0.0/24", false))
	in.InUse = Ranges{prefix("10.100.0.0/24"): true}
	if l := in.Local(); l.Refusal == "" || len(l.Announcement.Ranges) != 1 || len(l.Covered) != 0 {
		t.Fatalf("the plan is %+v", l)
	}
}

func TestFaultyPeerRangeIsRoutedOnlyWhereItIsServed(t *testing.T) {
	for _, c := range []struct {
		cidr                 string
		serves, routed, want bool
	}{
		{"10.100.0.0/24", false, false, false},
		{"10.100.0.0/24", true, false, true},
		{"10.244.1.0/24", true, true, false},   // this node's, and it is older
		{"10.244.1.128/25", true, true, false}, // inside it
		{"10.244.0.0/16", true, false, true},   // around it, so it still wins
		{"172.20.0.0/24", true, false, false},  // would take the DNS server away
		{"172.20.0.0/24", true, true, true},
	} {
		peer := node("peer", 2, "192.168.2.9", c.cidr, c.serves)
		in := input(self(), peer)
		in.Routed = Ranges{prefix(c.cidr): c.routed}
		if p := in.Peer(in.Local(), peer); p.Ranges[0].Routed != c.want || len(p.Problems) != 1 {
			t.Errorf("%+v: the plan is %+v", c, p)
		}
	}
}

func TestOlderNodeThatIsItselfRefusedTakesNothingFromOthers(t *testing.T) {
	if l := input(self(), node("greedy", 0, "192.168.2.9", "10.0.0.0/8", false)).Local(); l.Refusal != "" {
		t.Fatal(l.Refusal)
	}
}

func TestPathFollowsModeLinkAndProbes(t *testing.T) {
	const near, far = "192.168.1.12", "192.168.2.12"
	proven := Ranges{prefix("10.244.2.0/24"): true}
	for _, c := range []struct {
		ip        string
		announced bool
		change    func(*Input)
		want      Reason
	}{
		{near, true, func(*Input) {}, ProbesFail},
		{near, true, func(in *Input) { in.Proven = proven }, ProbesPass},
		{near, false, func(in *Input) { in.Proven = proven }, NotAnnounced},
		{far, true, func(in *Input) { in.Proven = proven }, OffLink},
		{near, true, func(in *Input) { in.Mode, in.Proven = ModeVXLAN, proven }, ModeIsVXLAN},
		{near, false, func(in *Input) { in.Mode = ModeDirect }, ModeIsDirect},
		{far, true, func(in *Input) { in.Mode = ModeDirect }, ViaGateway},
		{near, true, func(in *Input) { in.NoTunnel = true }, OnlyDirect},
		{far, true, func(in *Input) { in.NoTunnel = true }, NoTunnel},
		{"fd00::1", true, func(*Input) {}, NoAddress},
		{near, true, func(in *Input) { in.Encryption, in.Mode = EncryptionStrict, ModeDirect }, NoKey},
	} {
		peer := node("peer", 2, c.ip, "10.244.2.0/24", c.announced)
		in := input(self(), peer)
		c.change(in)
		if got := in.Peer(in.Local(), peer).Ranges[0].Reason; got != c.want {
			t.Errorf("%s: the reason is %q, want %q", c.ip, got, c.want)
		}
	}
}

func TestPodMTULeavesRoomForTheOverlay(t *testing.T) {
	v6 := func(in *Input) { in.Self.Ranges = append(in.Self.Ranges, prefix("fd00:1::/64")) }
	for want, change := range map[int]func(*Input){
		1450: func(*Input) {},
		1500: func(in *Input) { in.Mode = ModeDirect },
		1440: func(in *Input) { in.Mode, in.Encryption = ModeDirect, EncryptionStrict },
		1430: func(in *Input) { in.Host.TunnelSource = addr("fd00::1") },
		1300: func(in *Input) { in.MTU = 1300 },
		1230: func(in *Input) { in.Host.MTU = 1280 },
		1280: func(in *Input) { in.Host.MTU = 1280; v6(in) },
	} {
		in := input(self())
		if change(in); in.Local().PodMTU != want {
			t.Errorf("the MTU is %d, want %d", in.Local().PodMTU, want)
		}
	}
}

// Peers of other releases compute these too, so they can never change.
func TestTunnelMACIsStable(t *testing.T) {
	for cidr, want := range map[string]string{
		"10.244.3.0/24": "72:18:0a:f4:03:00", "fd00:10:244:3::/64": "56:a2:8c:85:1b:55",
	} {
		if mac := TunnelMAC(prefix(cidr)); net.HardwareAddr(mac[:]).String() != want {
			t.Errorf("%s has the MAC %s, want %s", cidr, net.HardwareAddr(mac[:]), want)
		}
	}
}
