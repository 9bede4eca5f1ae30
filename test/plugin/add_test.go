package plugin

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/netconf"
)

func TestPodsReachEachOtherAndTheNodeWithoutADaemon(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	a, b := n.start(), n.start()
	wantEqual(t, a.addrs, "[10.244.1.2 fd00:10:244:1::2]")
	wantReach(t, a.Host, b.addrs)
	wantReach(t, a.Host, n.addrs)
	wantReach(t, n.Host, a.addrs)
	wantReach(t, n.outside, b.addrs)
}

func TestEveryVersionAddsChecksAndDeletes(t *testing.T) {
	t.Parallel()
	for _, version := range netconf.Versions() {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, range4, range6)
			n.config["cniVersion"] = version
			p := n.start()
			wantText(t, string(p.output), `"cniVersion": "`+version+`"`, `"10.244.1.2/32"`, `"fd00:10:244:1::2/128"`,
				p.Path)
			if old := version < "1"; strings.Contains(string(p.output), `"version": "4"`) != old {
				t.Errorf("only results before 1.0.0 name an address's family:\n%s", p.output)
			}
			for verb, since := range map[string]string{"CHECK": "0.4.0", "STATUS": "1.1.0"} {
				if err := p.call(verb); version < since {
					wantError(t, err, types.ErrIncompatibleCNIVersion, verb, since)
				} else {
					must(t, err)
				}
			}
			if err := n.gc(p); version < "1.1.0" {
				wantError(t, err, types.ErrIncompatibleCNIVersion, "GC")
			} else {
				must(t, err)
			}
			wantReach(t, n.Host, p.addrs)
			must(t, p.call("DEL"))
			n.wantEmpty()
		})
	}
}

func TestSixtyAddsAtOnceGetSixtyAddresses(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	pods := make([]*pod, 60)
	for i := range pods {
		pods[i] = n.newPod()
		pods[i].Serve(lab.EchoPort)
	}
	must(t, atOnce(pods, (*pod).add))
	seen := map[netip.Addr]bool{}
	for _, p := range pods {
		wantReach(t, pods[0].Host, p.addrs)
		seen[p.addrs[0]], seen[p.addrs[1]] = true, true
	}
	wantEqual(t, len(seen), "120")
	must(t, atOnce(pods, func(p *pod) error { return p.call("DEL") }))
	n.wantEmpty()
}

func atOnce(pods []*pod, do func(*pod) error) error {
	errs := make([]error, len(pods))
	var all sync.WaitGroup
	for i, p := range pods {
		all.Go(func() { errs[i] = do(p) })
	}
	all.Wait()
	return errors.Join(errs...)
}

// UDP is not sent again, so a packet that is lost fails the test.
func TestFirstPacketPassesInBothFamiliesAndDirections(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	first := n.start()
	for i := range 10 {
		p := n.start()
		from, to := p, first
		if i%2 == 1 {
			from, to = first, p
		}
		wantEqual(t, sh(p.Host, "ip -6 addr show tentative")+
			sh(n.Host, "ip -6 addr show dev %s tentative", p.hostLink()), "")
		for _, addr := range to.addrs {
			_, err := from.Reach(lab.UDP, netip.AddrPortFrom(addr, lab.EchoPort), lab.Patience)
			must(t, err)
		}
	}
}

func TestIPv6WorksWhereNewLinksHaveItOff(t *testing.T) {
	t.Parallel()
	n := newNode(t, range6)
	p := n.newPod()
	n.Sysctl("ipv6/conf/default/disable_ipv6", "1")
	p.Sysctl("ipv6/conf/default/disable_ipv6", "1")
	must(t, p.add())
	wantReach(t, p.Host, n.addrs[1:])
}

func TestForwardingKeepsRouterAdvertisementsOnTheUplink(t *testing.T) {
	t.Parallel()
	n := newNode(t, range6)
	n.start()
	wantEqual(t, sh(n.Host, "cd /proc/sys/net/ipv6/conf; cat all/forwarding eth0/accept_ra"), "1\n2\n")
}

func TestRepeatedAddFailsAndThePodKeepsWorking(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	p := n.start()
	wantError(t, p.add(), types.ErrInvalidEnvironmentVariables, "already exists", p.id)

	other := *p
	other.id = "another-container"
	wantError(t, other.add(), types.ErrInvalidEnvironmentVariables, "CNI_IFNAME", "eth0")
	must(t, other.call("DEL"))

	must(t, p.call("CHECK"))
	wantReach(t, n.Host, p.addrs)
	wantEqual(t, len(n.records()), "1")
}

func TestAddThatFailsHalfWayLeavesNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	p := n.newPod()
	sh(p.Host, "ip link add side type veth peer name side2; ip link set side up; ip route add 172.30.0.0/16 dev side")
	// Of the links only the names: the kernel settles their state in the background.
	const state = "ip -o link | cut -d: -f2; ip rule; ip -6 rule; ip route"
	before := sh(p.Host, state)
	p.extra["runtimeConfig"] = object{
		"portMappings": []object{{"hostPort": 8080, "containerPort": 80}},
		"bandwidth":    object{"ingressRate": 1e6, "egressRate": 1e6},
	}
	// The route to the pod's second address is the last thing that can fail.
	sh(n.Host, "ip route add blackhole fd00:10:244:1::2")
	wantError(t, p.add(), types.ErrInternal, "fd00:10:244:1::2", "already has a route")
	sh(n.Host, "ip route del blackhole fd00:10:244:1::2")
	n.wantEmpty()
	wantEqual(t, sh(p.Host, state), before)
	must(t, p.add())
}

func TestFullRangeRefusesAddUntilAnAddressIsFree(t *testing.T) {
	t.Parallel()
	n := newNode(t, range6, single)
	must(t, n.status())
	first, second := n.start(), n.newPod()
	wantError(t, second.add(), types.ErrTryAgainLater, single)
	wantError(t, n.status(), types.ErrPluginNotAvailable, single)
	wantEqual(t, len(n.storeFiles()), "3") // one lease and its two addresses
	must(t, second.call("DEL"))
	must(t, n.gc(first))
	must(t, first.call("DEL"))
	must(t, n.status())
	must(t, second.add())
}

func TestServiceOverlapRefusesAddButNotDelOrGC(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4)
	a, _ := n.start(), n.start()
	n.config["serviceCIDRs"] = []string{"10.240.0.0/12"}
	wantError(t, n.newPod().add(), types.ErrInvalidNetworkConfig, range4, "10.240.0.0/12")
	wantError(t, n.status(), types.ErrPluginNotAvailable, range4, "10.240.0.0/12")
	must(t, a.call("DEL"))
	must(t, n.gc())
	n.wantEmpty()
}

func TestRequestedAddress(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	wantEqual(t, n.start(object{"ips": []string{"fd00:10:244:1::77/64", "10.244.1.77"}}).
		addrs, "[10.244.1.77 fd00:10:244:1::77]")
	p := n.newPod()
	p.env = []string{"CNI_ARGS=IP=10.244.1.77"}
	wantError(t, p.add(), types.ErrTryAgainLater, "10.244.1.77", "in use")
	for _, addr := range []string{"10.244.1.1", "10.244.1.255", "10.9.9.9"} {
		p.env = []string{"CNI_ARGS=IP=" + addr}
		wantError(t, p.add(), types.ErrInvalidNetworkConfig, addr, range4)
	}
	p.extra["args"] = object{"cni": object{"ips": []string{"10.244.1.78"}}}
	must(t, p.add())
	wantEqual(t, p.addrs, "[10.244.1.78 fd00:10:244:1::2]")
}

func TestHostLocalKeysShapeThePod(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.config["ipam"] = object{
		"dataDir": n.dataDir, "subnet": range4, "rangeStart": "10.244.1.100", "rangeEnd": "10.244.1.110",
		"gateway": "10.244.1.100",
		"routes":  []object{{"dst": "172.30.0.0/16", "gw": "10.244.1.9", "mtu": 1300}},
	}
	n.config["mtu"], n.config["serviceCIDRs"] = 1400, []string{"10.96.0.0/12", "fd00:10:96::/108"}
	n.config["dns"] = object{"nameservers": []string{"10.96.0.10"}}
	p := n.start()
	wantEqual(t, p.addrs, "[10.244.1.101]")
	wantEqual(t, p.result.DNS.Nameservers, "[10.96.0.10]")
	wantText(t, sh(p.Host, "ip link show eth0; ip route; ip neigh"),
		"mtu 1400", "default via 10.244.1.100", "10.96.0.0/12 via 10.244.1.100", "172.30.0.0/16 via 10.244.1.9",
		"mtu 1300", "PERMANENT")
	wantReach(t, p.Host, n.addrs[:1])
	must(t, p.call("CHECK"))
}

func TestSeveralInterfacesEachAnswerFromTheirOwnAddress(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	eth0, peer := n.start(), n.start()
	net1, net2 := *eth0, *eth0
	net1.ifName, net2.ifName = "net1", "net2"
	net2.extra = object{
		"name": "other", "ipam": object{"dataDir": n.dataDir, "ranges": ranges("10.244.2.0/24", "fd00:10:244:2::/64")},
	}
	must(t, net1.add())
	must(t, net2.add())
	for _, p := range []*pod{eth0, &net1, &net2} {
		wantReach(t, peer.Host, p.addrs)
		wantReach(t, n.outside, p.addrs)
		must(t, p.call("CHECK"))
	}
	wantText(t, sh(eth0.Host, "ip route get 192.168.0.1"), "dev eth0")

	must(t, eth0.call("DEL"))
	wantReach(t, eth0.Host, peer.addrs)
	must(t, errors.Join(net1.call("DEL"), net2.call("DEL")))
	if rules := sh(eth0.Host, "ip rule; ip -6 rule"); strings.Contains(rules, "244") {
		t.Errorf("rules remain in the pod:\n%s", rules)
	}
}

func TestNetworksKeepSeparateLeasesButShareNoAddress(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4)
	a := n.start()
	n.config["name"] = "other"
	b := n.start()
	wantReach(t, a.Host, b.addrs)
	must(t, n.gc())
	wantEqual(t, len(n.records()), "1")
	wantReach(t, n.Host, a.addrs)
}

func TestPodSendsOnlyFromItsOwnAddresses(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	sender, other := n.start(), n.start()
	for i, to := range n.addrs {
		var server *net.UDPConn
		must(t, n.Do(func() (err error) {
			server, err = net.ListenUDP("udp", &net.UDPAddr{IP: to.AsSlice()})
			return err
		}))
		defer server.Close()
		sender.AddAddr("lo", ips.Single(other.addrs[i]))
		for _, from := range []netip.Addr{other.addrs[i], sender.addrs[i]} {
			lab.Eventually(t, "the pod sends", func() error {
				return sender.Do(func() error {
					conn, err := net.DialUDP("udp", &net.UDPAddr{IP: from.AsSlice()}, server.LocalAddr().(*net.UDPAddr))
					if err == nil {
						_, err = conn.Write([]byte("x"))
						conn.Close()
					}
					return err
				})
			})
		}
		must(t, server.SetDeadline(time.Now().Add(lab.Patience)))
		_, seen, err := server.ReadFromUDPAddrPort(make([]byte, 1))
		must(t, err)
		wantEqual(t, seen.Addr(), sender.addrs[i].String())
	}
}

// With this many addresses a dump takes several reads, and a change between two interrupts it.
func TestInterruptedDumpFailsNoCall(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4)
	addr := netip.MustParseAddr("172.30.0.0")
	for range 1500 {
		addr = addr.Next()
		n.AddAddr("eth0", ips.Single(addr))
	}
	stop := make(chan struct{})
	var churn sync.WaitGroup
	defer churn.Wait()
	defer close(stop)
	eth0, flicker := n.Link("eth0"), &netlink.Addr{IPNet: ips.IPNet(ips.Single(addr.Next()))}
	churn.Go(func() {
		// In bursts, so that even a slow dump gets its turn.
		for i := 1; ; i++ {
			pause := time.Millisecond
			if i%100 == 0 {
				pause = 200 * time.Millisecond
			}
			select {
			case <-stop:
				return
			case <-time.After(pause):
				_, _ = n.Netlink.AddrAdd(eth0, flicker), n.Netlink.AddrDel(eth0, flicker)
			}
		}
	})
	for i := range 8 {
		p := n.start(object{"portMappings": []object{{"hostPort": 5300 + i, "containerPort": 53, "protocol": "udp"}}})
		must(t, p.call("CHECK"))
	}
}
