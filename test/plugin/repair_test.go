package plugin

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/google/go-cmp/cmp"

	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/ipam"
)

func TestCheckNamesDamageOnTheNodeAndRepairUndoesIt(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	p := n.start(everything(8080))
	wantEqual(t, n.repair(), "[]")
	for script, words := range map[string]string{
		"ip route del 10.244.1.2":                                "route to 10.244.1.2",
		"ip route replace blackhole 10.244.1.2":                  "route to 10.244.1.2",
		"ip -6 route flush dev $veth":                            "route to fd00:10:244:1::2",
		"ip route add 10.244.1.99 dev $veth proto 112":           "stray route",
		"ip addr flush dev $veth":                                "lacks the address 10.244.1.1",
		"ip link set $veth down":                                 "is down",
		"ip link set $veth address 02:00:00:00:00:01":            "MAC",
		"ip link set $veth alias ''":                             "alias",
		"ip link set $veth down; ip link set $veth name renamed": "renamed",
		"echo 0 > /proc/sys/net/ipv4/conf/$veth/route_localnet":  "route_localnet",
		"tc qdisc del dev $veth root":                            "bandwidth",
		"tc qdisc del dev $veth ingress":                         "bandwidth",
		"ip link del $ifb":                                       "bandwidth",
		"ip link set $ifb down":                                  "bandwidth",
		"nft flush ruleset":                                      "source check",
		"nft flush map inet podway-pods any6":                    "hostPort [::]:8080/tcp",
	} {
		t.Log(script)
		sh(n.Host, "veth=%s ifb=pwi%s\n%s", p.hostLink(), p.hostLink()[3:], script)
		wantError(t, p.call("CHECK"), types.ErrInternal, words)
		if len(n.repair()) == 0 {
			t.Fatal("Repair reports nothing")
		}
		must(t, p.call("CHECK"))
		wantEqual(t, n.repair(), "[]")
		wantReach(t, n.outside, p.addrs)
		wantHostPort(t, n.outside, lab.TCP, n.addrs, 8080)
	}
}

func TestCheckNamesDamageInThePod(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	for script, words := range map[string]string{
		"ip link del eth0":                           "is gone",
		"ip link set eth0 down":                      "eth0 is down",
		"ip link set eth0 address 02:00:00:00:00:01": "has MAC",
		"ip -4 addr flush dev eth0":                  "lacks the address 10.244.1.",
		"ip -6 route del default":                    "route to ::/0",
		"ip link set eth0 down; ip link set eth0 name x; ip link add eth0 type veth peer name y": "not the peer",
	} {
		p := n.start()
		sh(p.Host, "%s", script)
		wantError(t, p.call("CHECK"), types.ErrInternal, words)
	}
	wantError(t, n.newPod().call("CHECK"), types.ErrInvalidNetworkConfig, "prevResult")
}

func TestDamagedStoreIsRebuiltFromTheKernel(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"missing":         "rm -r store",
		"emptied":         "find store -type f -exec truncate -s 0 {} +",
		"overwritten":     "for f in $(find store -type f); do echo '{\"x' > $f; done",
		"no records":      "rm store/networks/net/*.veth",
		"no addresses":    "find store -type l -delete",
		"and routes lost": "rm -r store; ip route flush proto 112",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, range4, range6)
			p := n.newPod()
			p.env = []string{"CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web-0;K8S_POD_UID=0a-1b"}
			p.extra["runtimeConfig"] = everything(8080)
			p.Serve(lab.EchoPort)
			must(t, p.add())
			sh(n.Host, "cd %s; %s", n.dataDir, script)
			if len(n.repair()) == 0 {
				t.Fatal("Repair reports nothing")
			}
			wantEqual(t, n.repair(), "[]")
			r := n.records()[0]
			wantEqual(t, fmt.Sprint(r.ContainerID == p.id, r.Addrs, r.Pod, " ", r.Pod.UID, " ",
				r.Bandwidth.Ingress.Rate, r.Bandwidth.Egress.Rate),
				"true [10.244.1.2 fd00:10:244:1::2] shop/web-0 0a-1b 100000000 200000000")
			usage, err := attachment.Open(n.dataDir).Usage("net", netip.MustParsePrefix(range4))
			must(t, err)
			wantEqual(t, usage, "{1 252}")
			wantHostPort(t, n.outside, lab.TCP, n.addrs, 8080)
			must(t, p.call("CHECK"))
			must(t, p.call("DEL"))
			n.wantEmpty()
		})
	}
}

func TestAddAfterTheStoreIsLostSparesRunningPods(t *testing.T) {
	t.Parallel()
	n := newNode(t, five)
	a := n.start(everything(8080))
	sh(n.Host, "rm -r %s/store", n.dataDir)
	b := n.start(everything(8081))
	sh(n.Host, "rm %s/store/networks/net/*", n.dataDir)
	c := n.start(everything(8082))
	wantEqual(t, fmt.Sprint(a.addrs, b.addrs, c.addrs), "[10.244.1.2] [10.244.1.3] [10.244.1.4]")
	for port := range uint16(3) {
		wantHostPort(t, n.outside, lab.TCP, n.addrs[:1], 8080+port)
	}
}

func TestRepairReclaimsAPodThatDiedWithNoDel(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	for _, script := range []string{":", "rm -r store"} {
		p := n.newPod()
		p.extra["runtimeConfig"] = everything(8080)
		must(t, p.add())
		p.die()
		sh(n.Host, "cd %s; %s", n.dataDir, script)
		n.repair()
		n.wantEmpty()
	}
}

func TestRepairFindsNothingWrongWithCallsThatAreRunning(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	pods := make([]*pod, 12)
	for i := range pods {
		if pods[i] = n.newPod(); i%3 == 0 {
			pods[i].extra["runtimeConfig"] = everything(8000 + i)
		}
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	done := make(chan error, 1)
	calls.Go(func() {
		done <- atOnce(pods, func(p *pod) error {
			return errors.Join(p.add(), p.call("CHECK"), p.call("DEL"), p.add(), p.call("CHECK"), p.call("DEL"))
		})
	})
	for len(done) == 0 {
		for _, line := range n.repair() {
			if !strings.HasPrefix(line, "wrote table") { // which a call was about to do
				t.Error(line)
			}
		}
	}
	must(t, <-done)
	n.wantEmpty()
}

func TestNewerStoreIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4)
	p := n.start()
	must(t, os.WriteFile(filepath.Join(n.dataDir, "store", "format"), []byte("2\n"), 0o644))
	snapshot := func() string {
		return sh(n.Host, "find %s -printf '%%p %%s %%T@ %%l\\n' | sort; ip route", n.dataDir)
	}
	before := snapshot()
	for _, plugin := range []string{"podway", "podway-ipam"} {
		n.config["type"] = plugin
		for _, err := range []error{n.newPod().add(), p.call("DEL"), p.call("CHECK"), n.gc()} {
			wantError(t, err, types.ErrIOFailure, "format 2", "newer")
		}
		wantError(t, n.status(), types.ErrPluginNotAvailable, "format 2")
	}
	err := n.Do(func() error {
		_, err := attachment.Open(n.dataDir).Repair()
		return err
	})
	if !errors.Is(err, ipam.ErrNewer) {
		t.Errorf("Repair: %v", err)
	}
	if diff := cmp.Diff(before, snapshot()); diff != "" {
		t.Error(diff)
	}
}
