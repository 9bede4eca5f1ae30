package plugin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/podway/podway/internal/lab"
)

func TestPodWorksWhateverSysctlsItInherits(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{
		"ipv4/conf/all/arp_ignore=2",
		"ipv4/conf/default/arp_ignore=2",
		"ipv4/conf/all/arp_ignore=8 ipv4/conf/default/arp_ignore=8",
		"ipv4/conf/all/arp_ignore=3 ipv4/conf/all/arp_announce=2 ipv4/conf/all/arp_filter=1 ipv4/conf/all/rp_filter=1",
		"ipv4/ip_forward=1 ipv4/conf/default/forwarding=0",
		"ipv6/conf/default/disable_ipv6=1 ipv6/conf/lo/disable_ipv6=1",
		"ipv4/conf/default/ignore_routes_with_linkdown=1 ipv6/conf/default/ignore_routes_with_linkdown=1 " +
			"ipv4/conf/all/drop_gratuitous_arp=1 ipv4/conf/all/drop_unicast_in_l2_multicast=1 " +
			"ipv6/conf/default/drop_unsolicited_na=1 ipv6/conf/default/drop_unicast_in_l2_multicast=1",
		"ipv6/conf/all/accept_dad=2 ipv6/conf/default/dad_transmits=100 ipv6/conf/default/use_tempaddr=2 " +
			"ipv6/conf/all/forwarding=1 ipv6/conf/default/forwarding=0",
	} {
		t.Run(strings.Fields(settings)[0], func(t *testing.T) {
			t.Parallel()
			n := newNode(t, range4, range6)
			a, b := n.newPod(), n.newPod()
			for _, h := range []*lab.Host{n.Host, a.Host, b.Host} {
				for setting := range strings.FieldsSeq(settings) {
					key, value, _ := strings.Cut(setting, "=")
					if h != n.Host || !strings.Contains(key, "/lo/") {
						h.Sysctl(key, value)
					}
				}
			}
			for _, p := range []*pod{a, b} {
				p.Serve(lab.EchoPort)
				must(t, p.add())
			}
			wantReach(t, a.Host, b.addrs)
			wantReach(t, a.Host, a.addrs)
			wantReach(t, a.Host, n.addrs)
			wantReach(t, n.Host, b.addrs)
			must(t, a.call("CHECK"))
		})
	}
}

func TestPodsOtherLinksKeepTheirARPSetting(t *testing.T) {
	t.Parallel()
	p := newNode(t, range4).newPod()
	sh(p.Host, "ip link add net1 type bridge")
	p.Sysctl("ipv4/conf/all/arp_ignore", "2")
	must(t, p.add())
	levels := sh(p.Host, "cd /proc/sys/net/ipv4/conf; cat net1/arp_ignore default/arp_ignore eth0/arp_ignore")
	wantEqual(t, strings.Fields(levels), "[2 2 1]")
}

func TestScopeOfARouteIsPassedOn(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4)
	n.ipam["routes"] = []object{
		{"dst": "192.168.0.0/24", "scope": 253}, {"dst": "10.1.0.0/16", "scope": 200},
		{"dst": "10.2.0.0/16", "scope": 0},
	}
	p := n.start()
	wantText(t, sh(p.Host, "ip route show scope link"), "192.168.0.0/24 dev eth0")
	wantText(t, sh(p.Host, "ip route show scope 200"), "10.1.0.0/16 via 10.244.1.1")
	wantReach(t, p.Host, append(n.addrs[:1:1], n.addrs[0].Prev()))
	must(t, p.call("CHECK"))

	reserved := n.newPod()
	n.config["type"] = "podway-ipam"
	must(t, reserved.add())
	for _, output := range [][]byte{p.output, reserved.output} {
		wantText(t, string(output), `"scope": 253`, `"scope": 200`, `"scope": 0`)
	}
	n.ipam["routes"] = []object{{"dst": "10.1.0.0/16", "gw": "10.244.1.1", "scope": 253}}
	wantError(t, n.newPod().add(), types.ErrInvalidNetworkConfig, "ipam.routes[0].gw", "scope 253")
}

func TestLoopbackServesEveryVersion(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	p := n.newPod()
	p.ifName = "lo"
	call := func(verb string) string {
		cmd := p.command(verb)
		cmd.Args[0] = "/opt/cni/bin/loopback"
		out, err := n.run(cmd)
		must(t, err)
		return string(out)
	}
	for _, v := range version.All.SupportedVersions() {
		n.config = object{"cniVersion": v, "name": "cni-loopback", "type": "podway"}
		sh(p.Host, "ip link set lo down")
		wantText(t, call("VERSION"), fmt.Sprintf("%q", v))
		wantText(t, call("ADD"), fmt.Sprintf(`"cniVersion": %q`, v), `"127.0.0.1/8"`)
		wantText(t, sh(p.Host, "ip link show lo"), ",UP")
		call("DEL")
	}
	delete(n.config, "cniVersion")
	wantText(t, call("ADD"), `"ip4"`)
}
