// Package calicolab stands in for Calico and Canal: it makes the links, routes, rules and API objects of Felix and of
// Calico's CNI plugin. It shares no code with the product.
package calicolab

import (
	"crypto/sha1"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
)

// Prefix starts the keys of Calico's annotations.
const Prefix = "projectcalico.org/"

// Felix is Calico on one node.
type Felix struct {
	Host *lab.Host
	// Addrs, Tunnels and Pools have IPv4 first. Canal has no Tunnels and no Pools.
	Addrs, Tunnels []netip.Addr
	Pools          []netip.Prefix
}

// family is the words that differ between IPv4 and IPv6.
type family struct{ link, name, macSuffix, iptables, set, setFamily string }

var families = [...]family{
	{"vxlan.calico", "IPv4", "", "iptables-legacy", "cali40all-ipam-pools", "inet"},
	{"vxlan-v6.calico", "IPv6", "-v6", "ip6tables-legacy", "cali60all-ipam-pools", "inet6"},
}

func familyOf(r netip.Prefix) int {
	if r.Addr().Is6() {
		return 1
	}
	return 0
}

// Veth is the name of a pod's link on its node.
func Veth(namespace, pod string) string {
	return fmt.Sprintf("cali%x", sha1.Sum([]byte(namespace+"."+pod)))[:15]
}

func tunnelMAC(node string, i int) string {
	sum := sha1.Sum([]byte(node + families[i].macSuffix))
	return "66:" + net.HardwareAddr(sum[:5]).String()
}

// Annotations returns a patch that registers the Node.
func (f *Felix) Annotations() string {
	annotations := map[string]string{}
	for i, tunnel := range f.Tunnels {
		annotations[Prefix+families[i].name+"Address"] = netip.PrefixFrom(f.Addrs[i], 24+40*i).String()
		annotations[Prefix+families[i].name+"VXLANTunnelAddr"] = tunnel.String()
	}
	data, _ := json.Marshal(annotations)
	return fmt.Sprintf(`{"metadata":{"annotations":%s}}`, data)
}

// Attach does what Calico's plugin does for a pod that has its addresses.
func (f *Felix) Attach(pod *lab.Pod) {
	veth := Veth("default", pod.Name)
	onNode := fmt.Sprintf(`ip link add %[1]s address ee:ee:ee:ee:ee:ee mtu 1400 type veth peer eth0 mtu 1400 netns %[2]s
		cd /proc/sys/net; echo 1 >ipv4/conf/%[1]s/proxy_arp; echo 0 >ipv4/neigh/%[1]s/proxy_delay
		echo 1 >ipv4/conf/%[1]s/route_localnet; echo 0 >ipv6/conf/%[1]s/accept_dad
		ip link set %[1]s up`, veth, pod.Path)
	inPod := "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set eth0 up"
	for i, addr := range pod.Addrs {
		gateway := [...]string{"169.254.1.1", "fe80::ecee:eeff:feee:eeee"}[i]
		onNode += fmt.Sprintf("\nip route add %s dev %s metric 1024", addr, veth)
		inPod += fmt.Sprintf("\nip address add %s dev eth0; ip route add %[2]s dev eth0\n"+
			"ip route add default via %[2]s dev eth0", addr, gateway)
	}
	f.Host.Sh(onNode)
	pod.Sh(inPod)
}

// Start makes the tunnels and the rules, unless they are there. Nothing reaches or leaves the isolated pods.
func (f *Felix) Start(isolated []string) {
	f.Host.Forward()
	for i, tunnel := range f.Tunnels {
		f.Host.Sh(fmt.Sprintf(`ip link show %[1]s >/dev/null 2>&1 ||
				ip link add %[1]s address %[2]s mtu 1400 type vxlan id 4096 dstport 4789 local %[3]s dev eth0 \
					nolearning noudpcsum
			ip address replace %[4]s dev %[1]s nodad 2>/dev/null; ip link set %[1]s up`,
			families[i].link, tunnelMAC(f.Host.Name, i), f.Addrs[i], tunnel))
	}
	for i := range f.Addrs {
		f.makeRules(i, isolated)
	}
}

// Prune does the first step of a Felix that starts, and stops there as on a busy machine. It deletes the routes
// through its tunnels, and the neighbours there that are no node's tunnel address. It takes a route to a single address
// for that of a pod that has gone, and deletes the conntrack entries of that address too.
func (f *Felix) Prune() {
	for i := range f.Tunnels {
		f.Host.Sh(fmt.Sprintf(`routes=$(ip -%[1]d route show dev %[2]s; ip -%[1]d route show proto 80 type unicast)
			for addr in $(echo "$routes" | cut -d' ' -f1 | grep -v /); do
				conntrack -D -f ipv%[1]d --orig-src $addr || true; conntrack -D -f ipv%[1]d --reply-src $addr || true
			done 2>&1
			ip -%[1]d route flush dev %[2]s proto boot
			ip -6 neighbour flush fe80::/64 dev %[2]s nud permanent`, 4+2*i, families[i].link))
	}
}

func (f *Felix) makeRules(i int, isolated []string) {
	var drops, masquerade string
	for _, pod := range isolated {
		drops += fmt.Sprintf("-A cali-to-wl-dispatch -i %[1]s -j DROP\n-A cali-to-wl-dispatch -o %[1]s -j DROP\n",
			Veth("default", pod))
	}
	if len(f.Pools) > 0 {
		f.Host.Sh(fmt.Sprintf("ipset -exist create %[1]s hash:net family %[2]s; ipset -exist add %[1]s %[3]s",
			families[i].set, families[i].setFamily, f.Pools[i]))
		masquerade = fmt.Sprintf("-A cali-POSTROUTING -m set --match-set %[1]s src -m set ! --match-set %[1]s dst "+
			"-j MASQUERADE\n", families[i].set)
	}
	f.Host.Sh(fmt.Sprintf(`%[1]s -S cali-to-wl-dispatch >/dev/null 2>&1 && exit
%[1]s-restore --noflush <<END
*nat
:cali-POSTROUTING - [0:0]
-A POSTROUTING -m comment --comment "cali:1" -j cali-POSTROUTING
%[2]sCOMMIT
*filter
:cali-to-wl-dispatch - [0:0]
-A FORWARD -m comment --comment "cali:2" -j cali-to-wl-dispatch
-A FORWARD -m comment --comment "cali:3" -j MARK --set-xmark 0x10000/0x10000
%[3]sCOMMIT
END`, families[i].iptables, masquerade, drops))
}

// Route writes the routes that follow from the Nodes and the blocks, as for a pool with vxlanMode CrossSubnet.
func (f *Felix) Route(nodes []corev1.Node, blocks []Block, pools []netip.Prefix) {
	var script []string
	for _, pool := range pools {
		script = append(script, fmt.Sprintf("ipset -exist add %s %s", families[familyOf(pool)].set, pool))
	}
	for _, block := range blocks {
		for to, owner := range block.Routes() {
			i := slices.IndexFunc(nodes, func(n corev1.Node) bool { return n.Name == owner })
			if i >= 0 {
				script = append(script, f.routeTo(to, nodes[i]))
			}
		}
	}
	f.Host.Sh(strings.Join(script, "\n"))
}

func (f *Felix) routeTo(to netip.Prefix, node corev1.Node) string {
	i := familyOf(to)
	link, tunnel := families[i].link, node.Annotations[Prefix+families[i].name+"VXLANTunnelAddr"]
	public, _ := netip.ParsePrefix(node.Annotations[Prefix+families[i].name+"Address"])
	switch {
	case node.Name == f.Host.Name && !to.IsSingleIP():
		return fmt.Sprintf("ip route replace blackhole %s proto 80", to)
	case node.Name == f.Host.Name || tunnel == "" || tunnel == to.Addr().String() && to.IsSingleIP():
		return ""
	case netip.PrefixFrom(f.Addrs[i], 24+40*i).Contains(public.Addr()):
		return fmt.Sprintf("ip route replace %s via %s proto 80", to, public.Addr())
	}
	// In IPv6 the kernel takes a next hop only if no other link leads to it.
	return fmt.Sprintf(`ip neighbour replace %[1]s lladdr %[2]s dev %[3]s nud permanent
		/usr/sbin/bridge fdb replace %[2]s dev %[3]s dst %[4]s self permanent
		ip route replace %[1]s dev %[3]s; ip route replace %[5]s via %[1]s dev %[3]s onlink`,
		tunnel, tunnelMAC(node.Name, i), link, public.Addr(), to)
}
