package services

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/kernel/xtables"
	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/internal/statefile"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m, testkit.Tool("nft"), testkit.Tool("iptables-legacy")) }

func sample() map[model.Ref]*model.Service {
	addr := netip.MustParseAddr
	endpoints := func(port model.Port, addrs ...string) []*model.Slice {
		slice := &model.Slice{Ports: []model.Port{port}}
		for i, a := range addrs {
			slice.Endpoints = append(slice.Endpoints,
				model.Endpoint{Addr: addr(a), Ready: true, Node: "node" + strconv.Itoa(i+1)})
		}
		return []*model.Slice{slice}
	}
	all := map[model.Ref]*model.Service{}
	for _, s := range []*model.Service{{
		Ref: model.Ref{Namespace: "shop", Name: "web"}, ClusterIPs: []netip.Addr{addr("10.96.0.5")},
		Ports:   []model.Port{{Protocol: model.TCP, Port: 80, NodePort: 30080}},
		Ingress: []model.Ingress{{Addr: addr("192.0.2.5")}}, ExternalLocal: true,
		SourceRanges: lab.Prefixes("10.0.0.0/8"),
		Slices:       endpoints(model.Port{Protocol: model.TCP, Port: 8080}, "10.244.1.2", "10.244.2.2"),
	}, {
		Ref: model.Ref{Namespace: "shop", Name: "calls"}, ClusterIPs: []netip.Addr{addr("fd00:10:96::6")},
		Ports: []model.Port{{Protocol: model.SCTP, Port: 3868}}, Affinity: time.Hour,
		Slices: endpoints(model.Port{Protocol: model.SCTP, Port: 3868}, "fd00:10:244:1::3"),
	}, {
		Ref: model.Ref{Namespace: "shop", Name: "large"}, ClusterIPs: []netip.Addr{addr("10.96.0.7")},
		Ports: []model.Port{{Protocol: model.UDP, Port: 53}},
		// Its size counts the copies, of which one is written.
		Slices: endpoints(model.Port{Protocol: model.UDP, Port: 5353},
			slices.Repeat([]string{"10.244.2.3"}, model.MostPerFrontend+1)...),
	}} {
		all[s.Ref] = s
	}
	return all
}

// writer is the proxy's part on a host of its own, with no API server.
type writer struct {
	*proxy
	*lab.Host
	t *testing.T
}

func newWriter(t *testing.T) writer {
	p := &proxy{table: nft.NewWriter(owned.ServicesTable), state: new(wake.Value[model.ProxyState])}
	p.state.Set(&model.ProxyState{Serving: true})
	p.shared.ownPods = lab.Prefixes("10.244.1.0/24")
	p.shared.wireGuardAddrs = []netip.Addr{netip.MustParseAddr("10.244.1.1")}
	p.shared.Surroundings = model.Surroundings{
		Pods: lab.Prefixes("10.244.0.0/16"), ServiceRanges: lab.Prefixes("10.96.0.0/12"),
		Nodes: []netip.Addr{netip.MustParseAddr("192.168.1.11")},
	}
	return writer{p, lab.NewHost(t, "node"), t}
}

// pass is the writing half of Sync. It reports whether it wrote.
func (b writer) pass(changes map[model.Ref]*model.Service, full bool) bool {
	b.t.Helper()
	var result reconcile.Result
	all := map[model.Ref]*model.Service{}
	maps.Copy(all, changes)
	lab.Must(b.t, "writing", b.Do(func() error {
		return b.write(&result, b.shared, model.Node{Name: "node1"}, all, full)
	}))
	return result.Writes > 0
}

// change also checks that the kernel ends up with what a whole write would give it.
func (b writer) change(changes map[model.Ref]*model.Service) {
	b.t.Helper()
	old := b.shared
	before, after := b.routes.Update(changes)
	b.shared = old.grown(after.Routes)
	lab.Must(b.t, "patching", b.Do(func() error {
		_, err := b.patch(old, before, after)
		return err
	}))
	if b.pass(nil, true) {
		b.t.Fatal("a patch left the table different from a whole one")
	}
}

func TestGoldenRulesetSurvivesPatchesAndAReload(t *testing.T) {
	b := newWriter(t)
	b.pass(nil, true)
	b.change(sample())
	gone := sample()
	for ref := range gone {
		gone[ref] = nil
	}
	b.change(gone)
	b.change(sample())
	_, err := b.table.Delete()
	lab.Must(t, "deleting", err)
	b.pass(nil, true)
	testkit.GoldenRuleset(t, b.Host, owned.ServicesTable, owned.ServicesTable)
	// People save the whole ruleset, and load it at boot.
	lab.NewHost(t, "rebooted").Run("nft", "--file", filepath.Join("testdata", owned.ServicesTable+".nft"))
}

// shaped returns a Service with a seeded number of ports, addresses and endpoints.
func shaped(r *rand.Rand) *model.Service {
	oneOf := func(options ...int) int { return options[r.IntN(len(options))] }
	number := byte(r.IntN(2))
	s := &model.Service{
		Ref: model.Ref{Namespace: "shop", Name: fmt.Sprint("s", number)}, Type: model.NodePort,
		ClusterIPs:    []netip.Addr{netip.AddrFrom4([4]byte{10, 96, 0, number})},
		ExternalLocal: r.IntN(2) == 0, InternalLocal: r.IntN(4) == 0,
		Affinity: time.Duration(oneOf(0, 0, 1)) * time.Hour,
	}
	for i := range oneOf(0, 1, 12) {
		s.ExternalIPs = append(s.ExternalIPs, netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}))
	}
	for i := range uint16(oneOf(1, 2, 12)) {
		s.Ports = append(s.Ports, model.Port{
			Name: fmt.Sprint("p", i), Protocol: model.TCP, Port: 80 + i, NodePort: 30000 + 100*uint16(number) + i,
		})
	}
	for range oneOf(1, 2) {
		slice := &model.Slice{}
		for _, port := range s.Ports[:1+r.IntN(len(s.Ports))] {
			port.Port += uint16(oneOf(0, 0, 0, 1000))
			slice.Ports = append(slice.Ports, port)
		}
		for _, i := range r.Perm(1100)[:oneOf(0, 1, 3, 33, 64, 65, 1025)] {
			slice.Endpoints = append(slice.Endpoints, model.Endpoint{
				Addr: netip.AddrFrom4([4]byte{10, 244, byte(i >> 8), byte(i)}), Ready: true,
				Node: fmt.Sprint("node", i%9),
			})
		}
		s.Slices = append(s.Slices, slice)
	}
	return s
}

func TestEveryShapeBecomesEveryOtherByAPatchAndARestartWritesNothing(t *testing.T) {
	b, r := newWriter(t), rand.New(rand.NewPCG(1, 0))
	b.pass(nil, true)
	all := map[model.Ref]*model.Service{}
	for range 40 {
		s := shaped(r)
		all[s.Ref] = s
		b.change(map[model.Ref]*model.Service{s.Ref: s})
		b.routes = nil
		if b.pass(all, true) {
			t.Fatal("a restart wrote to the table")
		}
	}
}

func TestAServiceThatTheKernelRefusesIsLeftOutAndTheRestGoOn(t *testing.T) {
	for _, atStart := range []bool{true, false} {
		b, all := newWriter(t), sample()
		if !atStart {
			b.pass(nil, true)
		}
		// The kernel refuses this ClusterIP, which has no bytes.
		bad := &model.Service{Ref: model.Ref{Namespace: "shop", Name: "bad"}, ClusterIPs: []netip.Addr{{}}}
		all[bad.Ref] = bad
		b.pass(all, atStart)
		if leftOut := b.routes.LeftOut(); len(leftOut) != 1 || !strings.Contains(leftOut[bad.Ref], "kernel refuses") {
			t.Fatalf("these are left out: %v", leftOut)
		}
		listed := b.Run("nft", "list ruleset")
		if !strings.Contains(listed, "10.96.0.5") || strings.Contains(listed, "check") {
			t.Errorf("the ruleset lacks another Service, or has the checked table:\n%s", listed)
		}
		mended := &model.Service{Ref: bad.Ref, ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.99")}}
		b.pass(map[model.Ref]*model.Service{bad.Ref: mended}, false)
		leftOut := b.routes.LeftOut()
		if leftOut != nil || !strings.Contains(b.Run("nft", "list ruleset"), "10.96.0.99") {
			t.Errorf("the mended Service is not served; these are left out: %v", leftOut)
		}
	}
}

func TestAnEarlierDaemonsCaptureOfTheAPIServerIsEnded(t *testing.T) {
	b := newWriter(t)
	b.pass(sample(), true)
	b.apiServers = new(wake.Value[[]netip.AddrPort])
	b.apiServers.Set(&[]netip.AddrPort{
		netip.MustParseAddrPort("[fd00::1]:443"), netip.MustParseAddrPort("192.0.2.5:80"),
	})
	captured := func() bool {
		return strings.Contains(b.Run("nft", "list set inet "+owned.ServicesTable+" external-ports4"), "192.0.2.5")
	}
	if !captured() {
		t.Fatal("the Service does not have the address")
	}
	lab.Must(t, "freeing the address", b.Do(func() error { return b.freeAPIServer(&reconcile.Result{}) }))
	if captured() {
		t.Error("the Service still has the address")
	}
}

func TestANewerRecordIsRefusedAndADamagedOneStillCounts(t *testing.T) {
	dir := t.TempDir()
	lab.Must(t, "writing", os.WriteFile(recordFile(dir).Path, []byte(`{"version": 2, "apiServers": 7}`), 0o644))
	if _, err := readRecord(dir); !errors.Is(err, statefile.ErrNewer) {
		t.Errorf("a newer record gives %v", err)
	}
	lab.Must(t, "writing", os.WriteFile(recordFile(dir).Path, []byte(`{"vers`), 0o644))
	if r, err := readRecord(dir); r == nil || err != nil {
		t.Errorf("a damaged record gives %v, %v", r, err)
	}
}

// A test may not size the machine's own table, so a folder stands in for /proc/sys/net.
func TestConntrackGetsKubeProxysSettings(t *testing.T) {
	entries := max(32768*runtime.NumCPU(), 131072)
	for _, settings := range []map[string][2]int{
		{"max": {65536, entries}, "buckets": {16384, entries / 4}, "tcp_timeout_established": {432000, 86400}},
		{"max": {1 << 30, 1 << 30}, "tcp_timeout_established": {600, 600}, "tcp_timeout_close_wait": {60, 3600}},
	} {
		dir := t.TempDir()
		lab.Must(t, "making the folder", os.Mkdir(dir+"/netfilter", 0o755))
		for key, values := range settings {
			lab.Must(t, "writing "+key,
				os.WriteFile(dir+"/netfilter/nf_conntrack_"+key, []byte(strconv.Itoa(values[0])), 0o644))
		}
		_, err := tuning{sysctl.Dir(dir)}.Sync(t.Context(), true)
		lab.Must(t, "tuning", err)
		for key, values := range settings {
			if got := sysctl.Dir(dir).Get("netfilter/nf_conntrack_" + key); got != strconv.Itoa(values[1]) {
				t.Errorf("%s went from %d to %s, want %d", key, values[0], got, values[1])
			}
		}
	}
}

func TestEmptyingALegacyChainChangesNoOtherRule(t *testing.T) {
	for family, program := range map[nft.Family]string{nft.IPv4: "iptables-legacy", nft.IPv6: "ip6tables-legacy"} {
		var listings [2]string
		for i := range listings {
			h := lab.NewHost(t, "node")
			for _, rule := range []string{
				"-N A", "-N KUBE-SERVICES", "-N Z", "-A INPUT -j KUBE-SERVICES -c 1 2", "-A OUTPUT -j Z -c 3 4",
				"-A A -j Z", "-A KUBE-SERVICES -p tcp --dport 80 -j REJECT",
				"-A KUBE-SERVICES -j Z", "-A Z -p udp -c 5 6",
				"-A Z -p udp -j DROP -c 7 8",
			} {
				h.Sh(program + " " + rule)
			}
			if i == 0 {
				h.Sh(program + " -F KUBE-SERVICES")
			} else {
				lab.Must(t, "emptying", h.Do(func() error { return xtables.Flush(family, "filter", "KUBE-SERVICES") }))
			}
			listings[i] = h.Sh(program + " -S -v")
		}
		if listings[0] != listings[1] {
			t.Errorf("%s leaves\n%s\nand Podway\n%s", program, listings[0], listings[1])
		}
	}
}
