package policy

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// example applies a ClusterNetworkPolicy of conf/examples as it is.
func (s *scene) example(file, name string) (remove func()) {
	manifest, err := os.ReadFile(filepath.Join(testkit.Root(), "conf", "examples", file))
	lab.Must(s, "reading an example", err)
	s.API.Apply(string(manifest))
	return func() { s.API.Delete(clusterPolicies + "/" + name) }
}

// labelled returns a scene whose namespace has a label.
func (s *scene) labelled(key, value string) *scene {
	other := newScene(s.TB, s.Cluster)
	s.API.Patch("/api/v1/namespaces/"+other.namespace, fmt.Sprintf(`{"metadata": {"labels": {%q: %q}}}`, key, value))
	return other
}

func (tp *tap) tcpPort(port uint16, addrs ...netip.Addr) (probes []probe) {
	for _, addr := range addrs {
		probes = append(probes, probe{tp, addr, "TCP", port})
	}
	return probes
}

func examplesHoldWhatTheySay(s *scene) {
	for _, h := range []*lab.Host{s.Outside, s.Nodes[0].Host, s.Nodes[1].Host, s.Nodes[2].Host} {
		newTap(s, h)
	}
	tenantsAreKeptApart(s)
	tenantsAreKeptOffTheNodes(s)
	podsLeaveOnlyByName(s)
}

func tenantsAreKeptApart(s *scene) {
	defer s.example("tenants-apart.yaml", "tenant-red")()
	redScene := s.labelled("tenant", "red")
	redScene.policy("open", "podSelector: {}, ingress: [{}], egress: [{}]")
	defer redScene.deletePolicies()
	red, alsoRed := redScene.run(s.Nodes[0], "red"), s.labelled("tenant", "red").run(s.Nodes[2], "also-red")
	blue, shared := s.labelled("tenant", "blue").run(s.Nodes[2], "blue"), s.run(s.Nodes[1], "shared")
	taps := map[*lab.Pod]*tap{}
	for _, pod := range []*lab.Pod{red, alsoRed, blue, shared} {
		taps[pod] = newTap(s, pod.Host)
	}
	both := func(a, b *lab.Pod) []probe { return append(taps[a].udp(b.Addrs...), taps[b].udp(a.Addrs...)...) }
	converge(s, "tenants are apart", slices.Concat(both(red, alsoRed), both(red, shared), both(blue, shared)),
		slices.Concat(both(red, blue), both(alsoRed, blue)))
}

func tenantsAreKeptOffTheNodes(s *scene) {
	const kubelet, apiServer, hostPort = 10250, 6443, 8080
	n, controlPlane := s.Nodes[0], s.Nodes[1]
	linkLocal := netip.MustParseAddr("169.254.7.7")
	n.Run(testkit.Path("ip"), "addr", "add", linkLocal.String()+"/32", "dev", "lo")
	defer n.Run(testkit.Path("ip"), "addr", "del", linkLocal.String()+"/32", "dev", "lo")
	s.API.Patch("/api/v1/nodes/"+controlPlane.Name,
		`{"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}`)
	defer s.example("protect-nodes.yaml", "protect-nodes")()

	web := s.runWithHostPort(s.Nodes[2], "web", "TCP", hostPort)
	defer func() { lab.Must(s, "deleting a pod", web.Del()) }()
	newTap(s, web.Host)
	tenant := newTap(s, s.labelled("tenant", "red").run(n, "tenant").Host)
	system := newTap(s, s.run(n, "system").Host)
	closed := slices.Concat(n.Addrs, controlPlane.Addrs, s.Nodes[2].Addrs, []netip.Addr{linkLocal})
	converge(s, "tenants are off the nodes",
		slices.Concat(system.tcpPort(kubelet, closed...), tenant.tcpPort(apiServer, controlPlane.Addrs...),
			tenant.tcpPort(hostPort, s.Nodes[2].Addrs...), tenant.udp(s.OutsideAddrs...)),
		slices.Concat(tenant.tcpPort(kubelet, closed...), tenant.tcpPort(apiServer, n.Addrs...)))
}

func podsLeaveOnlyByName(s *scene) {
	const https = 443
	n, dns := s.Nodes[0], s.run(s.Nodes[2], "example-dns")
	s.serveDNS(dns.Host, dns.Addrs[0], map[string][]netip.Addr{
		"api.example.com.": s.OutsideAddrs, "www.example.net.": s.Nodes[1].Addrs,
	})
	restart(s.Cluster, n, syscall.SIGTERM, "--cluster-dns", dns.Addrs[0].String())
	defer restart(s.Cluster, n, syscall.SIGTERM)
	defer s.example("egress-by-name.yaml", "egress-by-name")()
	pod := s.labelled("egress", "by-name").run(n, "pod")
	tp := newTap(s, pod.Host)
	newTap(s, dns.Host)
	converge(s, "only pods are open", tp.udp(dns.Addrs...), tp.tcpPort(https, s.OutsideAddrs...))
	s.resolve(pod, "udp", dns.Addrs[0], "api.example.com.")
	s.resolve(pod, "udp", dns.Addrs[0], "www.example.net.")
	converge(s, "the allowed name is open", tp.tcpPort(https, s.OutsideAddrs...),
		slices.Concat(tp.tcpPort(80, s.OutsideAddrs...), tp.tcpPort(https, s.Nodes[1].Addrs...)))
}
