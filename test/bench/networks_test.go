//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/fastlab"
	"github.com/podway/podway/test/testkit"
)

// Every network is a site of its own with the same addresses, so one Service
// leads to the first pod of the second node in each.
const serverPort = 5001

var service = fastlab.Service{
	Name: "server", Port: 80, TargetPort: serverPort,
	ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.80"), netip.MustParseAddr("fd00:10:96::80")},
	Backends:   []netip.Addr{netip.MustParseAddr("10.244.2.2"), netip.MustParseAddr("fd00:10:244:2::2")},
}

// allServices returns the 50 Services that every proxy serves.
func allServices() []fastlab.Service {
	services := []fastlab.Service{service}
	for i := 1; i < 50; i++ {
		other := service
		other.Name = fmt.Sprint("other", i)
		other.ClusterIPs = []netip.Addr{
			netip.MustParseAddr(fmt.Sprint("10.96.1.", i)), netip.MustParseAddr(fmt.Sprint("fd00:10:96::1:", i)),
		}
		services = append(services, other)
	}
	return services
}

// useOwnProxy gives a site Podway with --service-proxy.
func (r *run) useOwnProxy(link string, flags ...string) func(*lab.Site) {
	return func(site *lab.Site) {
		c := testkit.NewCluster(r, site)
		manifest, err := exec.Command(filepath.Join(testkit.Root(), "scripts", "manifest"),
			"--set=serviceProxy.enabled=true").Output()
		lab.Must(r, "rendering the chart, for the proxy's rights", err)
		c.API.Apply(string(manifest))
		for _, s := range allServices() {
			c.API.Apply(s.Manifest())
		}
		c.Start(append(flags, "--service-proxy")...)
		fastlab.WaitForRoutes(r, site.Nodes[0], site.Nodes[1], link)
	}
}

// captureProxyRules runs kube-proxy once, and returns a function that gives
// a node the same rules. No proxy then competes for the CPU.
func captureProxyRules(t *testing.T) func(*lab.Host) {
	saved, dir := map[string]string{}, t.TempDir()
	if !t.Run("kube-proxy", func(t *testing.T) {
		site := lab.NewSite(t, lab.DualStack)
		node := site.AddNode(site.Near)
		fastlab.StartProxies(t, site, allServices()...)
		for _, tool := range []string{"iptables", "ip6tables"} {
			// The counters that two rules name are objects which the save leaves out.
			rules := regexp.MustCompile(`-m nfacct --nfacct-name +\S+`).ReplaceAllString(node.Run(tool+"-save"), "")
			saved[tool] = filepath.Join(dir, tool)
			lab.Must(t, "saving the rules", os.WriteFile(saved[tool], []byte(rules), 0o644))
		}
	}) {
		t.FailNow()
	}
	return func(h *lab.Host) {
		for tool, rules := range saved {
			h.Run(tool+"-restore", rules)
		}
	}
}

// newSite returns nodes on one LAN, with kube-proxy's rules and no pod network.
func (r *run) newSite(stack lab.Stack, nodes int) *lab.Site {
	site := lab.NewSite(r, stack)
	for range nodes {
		r.proxyRules(site.AddNode(site.Near).Host)
	}
	return site
}

// useReference gives a site's nodes a reference plugin with host-local.
func (r *run) useReference(site *lab.Site, plugin string, mtu int) {
	for _, n := range site.Nodes {
		n.Forward()
		var ranges, routes []string
		for _, p := range n.Ranges {
			ranges = append(ranges, fmt.Sprintf(`[{"subnet": %q}]`, p))
			routes = append(routes, fmt.Sprintf(`{"dst": %q}`, netip.PrefixFrom(p.Addr(), 0).Masked()))
		}
		dataDir, _ := json.Marshal(n.DataDir)
		conf := fmt.Sprintf(
			`{"cniVersion": "1.0.0", "name": "net",
				"plugins": [{"type": %q, "mtu": %d, "isGateway": true, "hairpinMode": true,
			"ipam": {"type": "host-local", "dataDir": %s, "ranges": [%s], "routes": [%s]}}]}`,
			plugin, mtu, dataDir, strings.Join(ranges, ","), strings.Join(routes, ","))
		// Beside Podway's, since the file system matters to how fast a program starts.
		n.Run("install", "-Dt", n.BinDir, testkit.Bin(plugin), testkit.Bin("host-local"))
		lab.Must(r, "making the config folder", os.MkdirAll(n.ConfDir, 0o755))
		lab.Must(r, "writing the config", os.WriteFile(n.Conflist(), []byte(conf), 0o644))
	}
}

// usePTP is the plainest routed network: ptp, and a route to each peer.
func (r *run) usePTP(site *lab.Site) {
	r.useReference(site, "ptp", 1500)
	for i, n := range site.Nodes {
		peer := site.Nodes[1-i]
		for family, p := range peer.Ranges {
			n.Route(p, peer.Addrs[family])
		}
	}
}

// useOverlay builds what flannel does by default: a bridge that netfilter sees,
// a VXLAN device for each family, and rules to forward and masquerade.
func (r *run) useOverlay(site *lab.Site) {
	r.useReference(site, "bridge", 1430)
	for i, n := range site.Nodes {
		peer := site.Nodes[1-i]
		for family, tool := range []string{"iptables", "ip6tables"} {
			n.Sysctl("bridge/bridge-nf-call-"+tool, "1")
			own, cluster := n.Ranges[family], site.Stack.Pick("10.244.0.0/16", "fd00:10:244::/56")[family]
			n.Sh(os.Expand(`
				ip link add $dev address $mac type vxlan id 1 local $local dev eth0 dstport 8472 nolearning
				ip link set $dev up
				ip addr add $first dev $dev
				ip neigh add $peerFirst lladdr $peerMAC dev $dev nud permanent
				bridge fdb add $peerMAC dev $dev dst $remote self permanent
				ip route add $peerRange via $peerFirst dev $dev onlink
				$tool -N OVERLAY; $tool -A FORWARD -j OVERLAY
				$tool -A OVERLAY -s $cluster -j ACCEPT
				$tool -A OVERLAY -d $cluster -j ACCEPT
				$tool -t nat -N OVERLAY; $tool -t nat -A POSTROUTING -j OVERLAY
				$tool -t nat -A OVERLAY -m mark --mark 0x4000/0x4000 -j RETURN
				$tool -t nat -A OVERLAY -s $own -d $cluster -j RETURN
				$tool -t nat -A OVERLAY -s $cluster -d $own -j RETURN
				$tool -t nat -A OVERLAY ! -s $cluster -d $own -j RETURN
				$tool -t nat -A OVERLAY -s $cluster -j MASQUERADE --random-fully
				$tool -t nat -A OVERLAY ! -s $cluster -d $cluster -j MASQUERADE --random-fully`,
				func(key string) string {
					return map[string]string{
						"tool": tool, "dev": fmt.Sprint("overlay", family), "own": own.String(),
						"cluster": cluster.String(),
						"mac":     fmt.Sprintf("02:00:00:00:0%d:0%d", family, i),
						"peerMAC": fmt.Sprintf("02:00:00:00:0%d:0%d", family, 1-i),
						"local":   n.Addrs[family].String(), "remote": peer.Addrs[family].String(),
						"first":     own.Addr().String(),
						"peerFirst": peer.Ranges[family].Addr().String(), "peerRange": peer.Ranges[family].String(),
					}[key]
				}))
		}
	}
}
