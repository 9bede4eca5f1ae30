// Package flannellab stands in for flanneld: it makes its links, routes, rules,
// files and annotations. The reference plugins bridge, host-local and portmap
// stand in for its CNI plugin, which only calls them.
package flannellab

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
)

// Prefix starts the keys of flannel's annotations.
const Prefix = "flannel.alpha.coreos.com/"

// Config is the same on all nodes.
type Config struct {
	Backend string
	// Networks has IPv4 first.
	Networks []netip.Prefix
	Port     int
	// Legacy chooses that back end of iptables.
	Legacy bool
	// Empties has flanneld empty its chains as it stops, as v0.25 and v0.26 do.
	Empties bool
}

// Flanneld is flannel on one node.
type Flanneld struct {
	Config
	Host *lab.Host
	// Addrs and Ranges are in the order of Networks.
	Addrs  []netip.Addr
	Ranges []netip.Prefix
	// StateDir takes the place of /var/lib/cni, and RunDir of /run/flannel.
	StateDir, RunDir string
}

// family is the words that differ between IPv4 and IPv6.
type family struct{ link, public, data, iptables, env, multicast string }

var families = [...]family{
	{"flannel.1", "public-ip", "backend-data", "iptables", "FLANNEL", "224.0.0.0/4"},
	{"flannel-v6.1", "public-ipv6", "backend-v6-data", "ip6tables", "FLANNEL_IPV6", "ff00::/8"},
}

// IPTables names the program of a family.
func (c Config) IPTables(i int) string {
	if c.Legacy {
		return families[i].iptables + "-legacy"
	}
	return families[i].iptables + "-nft"
}

func (f *Flanneld) mtu() int {
	if f.Backend == "vxlan" {
		return 1450
	}
	return 1500
}

// Start makes the links and rules, and returns a patch that registers the Node. It keeps what is there already.
func (f *Flanneld) Start(node corev1.Node) (patch string) {
	f.Host.Forward()
	annotations := map[string]string{Prefix + "kube-subnet-manager": "true", Prefix + "backend-type": f.Backend}
	for i := range f.Ranges {
		annotations[Prefix+families[i].public], annotations[Prefix+families[i].data] = f.Addrs[i].String(), "null"
		if f.Backend == "vxlan" {
			mac := f.makeTunnel(i, vtepMAC(node, i))
			annotations[Prefix+families[i].data] = fmt.Sprintf(`{"VNI":1,"VtepMAC":"%s"}`, mac)
		}
		f.makeRules(i)
	}
	data, _ := json.Marshal(annotations)
	return fmt.Sprintf(`{"metadata":{"annotations":%s}}`, data)
}

// Stop does what flanneld does at SIGTERM.
func (f *Flanneld) Stop() {
	for i := range f.Ranges {
		if f.Empties {
			f.Host.Sh(fmt.Sprintf("%[1]s -t nat -F FLANNEL-POSTRTG; %[1]s -F FLANNEL-FWD", f.IPTables(i)))
		}
	}
}

// vtepMAC cuts the text as flanneld does.
func vtepMAC(node corev1.Node, i int) string {
	_, mac, _ := strings.Cut(strings.Trim(node.Annotations[Prefix+families[i].data], `"}`), `:"`)
	return mac
}

func (f *Flanneld) makeTunnel(i int, mac string) string {
	if mac == "" {
		random := make(net.HardwareAddr, 6)
		_, _ = rand.Read(random)
		random[0] = 0x12
		mac = random.String()
	}
	f.Host.Sh(fmt.Sprintf(`ip link show %[1]s >/dev/null 2>&1 ||
			ip link add %[1]s address %[2]s mtu %[6]d type vxlan id 1 dstport %[3]d local %[4]s dev eth0 nolearning
		ip address replace %[5]s dev %[1]s nodad 2>/dev/null; ip link set %[1]s up`,
		families[i].link, mac, f.Port, f.Addrs[i], f.Ranges[i].Addr(), f.mtu()-20*i))
	return f.Host.Link(families[i].link).Attrs().HardwareAddr.String()
}

func (f *Flanneld) makeRules(i int) {
	f.Host.Sh(fmt.Sprintf(`%[1]s -t nat -S FLANNEL-POSTRTG >/dev/null 2>&1 && exit
%[1]s-restore --noflush <<END
*nat
:FLANNEL-POSTRTG - [0:0]
-A POSTROUTING -m comment --comment "flanneld masq" -j FLANNEL-POSTRTG
-A FLANNEL-POSTRTG -m mark --mark 0x4000/0x4000 -j RETURN
-A FLANNEL-POSTRTG -s %[3]s -d %[2]s -j RETURN
-A FLANNEL-POSTRTG -s %[2]s -d %[3]s -j RETURN
-A FLANNEL-POSTRTG ! -s %[2]s -d %[3]s -j RETURN
-A FLANNEL-POSTRTG -s %[2]s ! -d %[4]s -j MASQUERADE --random-fully
-A FLANNEL-POSTRTG ! -s %[2]s -d %[2]s -j MASQUERADE --random-fully
COMMIT
*filter
:FLANNEL-FWD - [0:0]
-A FORWARD -m comment --comment "flanneld forward" -j FLANNEL-FWD
-A FLANNEL-FWD -s %[2]s -j ACCEPT
-A FLANNEL-FWD -d %[2]s -j ACCEPT
COMMIT
END`, f.IPTables(i), f.Networks[i], f.Ranges[i], families[i].multicast))
}

// Route writes the routes to the nodes that have flannel's annotations.
func (f *Flanneld) Route(nodes []corev1.Node) {
	var script []string
	for _, node := range nodes {
		if node.Name == f.Host.Name || node.Annotations[Prefix+"kube-subnet-manager"] != "true" {
			continue
		}
		for i, text := range node.Spec.PodCIDRs {
			r, link := netip.MustParsePrefix(text), families[i].link
			public := node.Annotations[Prefix+families[i].public]
			if f.Backend != "vxlan" {
				script = append(script, fmt.Sprintf("ip route replace %s via %s", r, public))
				continue
			}
			script = append(script,
				fmt.Sprintf("ip neighbour replace %s lladdr %s dev %s nud permanent", r.Addr(), vtepMAC(node, i), link),
				fmt.Sprintf("/usr/sbin/bridge fdb replace %s dev %s dst %s self permanent",
					vtepMAC(node, i), link, public),
				fmt.Sprintf("ip route replace %s via %s dev %s onlink", r, r.Addr(), link))
		}
	}
	f.Host.Sh(strings.Join(script, "\n"))
}

// SubnetEnv returns the file subnet.env.
func (f *Flanneld) SubnetEnv() (text string) {
	for i, r := range f.Ranges {
		text += fmt.Sprintf("%[1]s_NETWORK=%[2]s\n%[1]s_SUBNET=%[3]s/%[4]d\n", families[i].env, f.Networks[i],
			r.Addr().Next(), r.Bits())
	}
	return text + fmt.Sprintf("FLANNEL_MTU=%d\nFLANNEL_IPMASQ=true\n", f.mtu())
}

// Conflist returns what flannel's config comes to, with more plugins at its end.
func (f *Flanneld) Conflist(chained ...string) string {
	var ranges, routes []string
	for i, r := range f.Ranges {
		ranges = append(ranges, fmt.Sprintf(`[{"subnet": %q}]`, r))
		routes = append(routes, fmt.Sprintf(`{"dst": %q}`, f.Networks[i]))
	}
	plugins := append([]string{
		fmt.Sprintf(`{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "mtu": %d, "subnetFile": %q,
			"dataDir": %q, "ipam": {"type": "host-local", "dataDir": %q, "ranges": [%s], "routes": [%s]}}`,
			f.mtu()-20*(len(f.Ranges)-1), filepath.Join(f.RunDir, "subnet.env"), filepath.Join(f.StateDir, "flannel"),
			filepath.Join(f.StateDir, "networks"), strings.Join(ranges, ","), strings.Join(routes, ",")),
		`{"type": "portmap", "backend": "iptables", "capabilities": {"portMappings": true}}`,
	}, chained...)
	return fmt.Sprintf(`{"name": "cbr0", "cniVersion": "1.0.0", "plugins": [%s]}`, strings.Join(plugins, ",\n"))
}
