//go:build bench

package bench

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/internal/fastlab"
)

const (
	bareHosts       subject = "two bare hosts"
	proxiedHosts    subject = "two hosts with kube-proxy"
	podwayLocal     subject = "Podway, same node"
	podwayDirect    subject = "Podway, direct"
	podwayService   subject = "Podway, direct, ClusterIP"
	podwayTunnel    subject = "Podway, tunnelled"
	ownProxyLocal   subject = "Podway with its proxy, same node"
	ownProxyDirect  subject = "Podway with its proxy, direct"
	ownProxyService subject = "Podway with its proxy, ClusterIP"
	ownProxyTunnel  subject = "Podway with its proxy, tunnelled"
	podwayCrypt     subject = "Podway, encrypted"
	slowLocal       subject = "fast path off, same node"
	slowDirect      subject = "fast path off, direct"
	slowService     subject = "fast path off, direct, ClusterIP"
	slowTunnel      subject = "fast path off, tunnelled"
	ptpLocal        subject = "ptp, same node"
	ptpDirect       subject = "ptp, direct"
	overlayLocal    subject = "bridge and VXLAN, same node"
	overlayAcross   subject = "bridge and VXLAN, tunnelled"
	overlayService  subject = "bridge and VXLAN, ClusterIP"
)

// The subjects that have --service-proxy in place of kube-proxy, and all that have the fast path.
var (
	withOwnProxy = []subject{ownProxyLocal, ownProxyDirect, ownProxyService, ownProxyTunnel}
	withFastPath = append([]subject{podwayLocal, podwayDirect, podwayService, podwayTunnel}, withOwnProxy...)
)

// path is a client and a server, and what lies between.
type path struct {
	subject        subject
	client, server *lab.Host
	serverAddrs    []netip.Addr
	port           uint16
	viaService     bool
	nodes          []*lab.Node
	// helpers are the processes that carry its packets.
	helpers []int
	// byWallClock is set if kernel threads do, whose time cannot be told apart.
	byWallClock bool
}

func (p *path) target(family int) netip.AddrPort {
	if p.viaService {
		return netip.AddrPortFrom(service.ClusterIPs[family], service.Port)
	}
	return netip.AddrPortFrom(p.serverAddrs[family], p.port)
}

// paths builds the networks of the chosen subjects.
func (r *run) paths() (paths []*path) {
	for _, s := range []subject{bareHosts, proxiedHosts} {
		site := lab.NewSite(r, lab.DualStack)
		a, b := site.AddNode(site.Near), site.AddNode(site.Near)
		if s == proxiedHosts {
			r.proxyRules(a.Host)
			r.proxyRules(b.Host)
		}
		paths = append(paths, &path{
			subject: s, client: a.Host, server: b.Host, serverAddrs: b.Addrs, port: serverPort, nodes: site.Nodes,
		})
	}
	podway := func(link string, flags ...string) func(*lab.Site) {
		return func(site *lab.Site) {
			fastlab.StartPodway(r, site, flags...)
			fastlab.WaitForRoutes(r, site.Nodes[0], site.Nodes[1], link)
		}
	}
	for _, network := range []struct {
		local, across, service subject
		build                  func(*lab.Site)
	}{
		{podwayLocal, podwayDirect, podwayService, podway("eth0")},
		{"", podwayTunnel, "", podway(owned.Tunnel, "--mode=vxlan")},
		{ownProxyLocal, ownProxyDirect, ownProxyService, r.useOwnProxy("eth0")},
		{"", ownProxyTunnel, "", r.useOwnProxy(owned.Tunnel, "--mode=vxlan")},
		{"", podwayCrypt, "", func(site *lab.Site) { fastlab.StartEncrypted(r, site) }},
		{slowLocal, slowDirect, slowService, podway("eth0", "--fast-path=false")},
		{"", slowTunnel, "", podway(owned.Tunnel, "--mode=vxlan", "--fast-path=false")},
		{ptpLocal, ptpDirect, "", r.usePTP},
		{overlayLocal, overlayAcross, overlayService, r.useOverlay},
	} {
		chosen := func(s subject) bool { return s != "" && r.includes(s) }
		if !slices.ContainsFunc([]subject{network.local, network.across, network.service}, chosen) {
			continue
		}
		site := r.newSite(lab.DualStack, 0)
		for range 2 {
			if n := site.AddNode(site.Near); !slices.Contains(withOwnProxy, network.across) {
				r.proxyRules(n.Host)
			}
		}
		network.build(site)
		client, near, far := site.Nodes[0].AddPod("client"), site.Nodes[0].AddPod("near"), site.Nodes[1].AddPod("far")
		for _, p := range []*path{
			{subject: network.local, server: near.Host, serverAddrs: near.Addrs, port: serverPort},
			{subject: network.across, server: far.Host, serverAddrs: far.Addrs, port: serverPort + 1},
			{subject: network.service, server: far.Host, serverAddrs: far.Addrs, port: serverPort, viaService: true},
		} {
			p.client, p.nodes = client.Host, site.Nodes
			if chosen(p.subject) {
				paths = append(paths, p)
			}
			if p.subject == podwayCrypt {
				p.helpers = []int{site.Nodes[0].Daemon.PID(), site.Nodes[1].Daemon.PID()}
				p.byWallClock = site.Nodes[0].Link(owned.WireGuard).Type() == "wireguard"
			}
		}
	}
	return slices.DeleteFunc(paths, func(p *path) bool { return !r.includes(p.subject) })
}
