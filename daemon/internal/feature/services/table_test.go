package services

import (
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/kernel/sysctl"
	"github.com/podway/podway/daemon/internal/kernel/xtables"
	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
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
	}} {
		all[s.Ref] = s
	}
	return all
}

func TestGoldenRulesetSurvivesPatchesAndAReload(t *testing.T) {
	h, writer := lab.NewHost(t, "node"), nft.NewWriter(owned.ServicesTable)
	routes := model.NewProxy(model.Node{Name: "node1"}, nil, nil)
	p := &proxy{table: writer, routes: routes}
	p.frame.Surroundings = model.Surroundings{
		Pods: lab.Prefixes("10.244.0.0/16"), ServiceRanges: lab.Prefixes("10.96.0.0/12"),
	}
	apply := func() (changed bool) {
		lab.Must(t, "applying", h.Do(func() (err error) {
			changed, err = writer.Apply(p.frame.table(routes.All()))
			return err
		}))
		return changed
	}
	patch := func(changes map[model.Ref]*model.Service) {
		before, after := routes.Update(changes)
		old := p.frame
		p.frame, _ = old.grown(after.Routes)
		_, err := p.patch(old, true, before, after)
		lab.Must(t, "patching", err)
		if apply() {
			t.Error("a patch left the table different from a whole one")
		}
	}
	apply()
	patch(sample())
	patch(map[model.Ref]*model.Service{{Namespace: "shop", Name: "web"}: nil, {Namespace: "shop", Name: "calls"}: nil})
	patch(sample())
	_, err := writer.Delete()
	lab.Must(t, "deleting", err)
	apply()
	testkit.GoldenRuleset(t, h, owned.ServicesTable, owned.ServicesTable)
	// People save the whole ruleset, and load it at boot.
	lab.NewHost(t, "rebooted").Run("nft", "--file", filepath.Join("testdata", owned.ServicesTable+".nft"))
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
