//go:build vm

package vm

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// The first node has the address on its link, so that no election has to keep time under emulation.
func TestEgressAddressWithIPVSAndKernelWireGuard(t *testing.T) {
	const attempt = 5 * time.Second
	address := netip.MustParsePrefix("192.168.1.200/24")
	site := lab.NewSite(t, lab.IPv4)
	holder, other := site.AddNode(site.Near), site.AddNode(site.Near)
	holder.AddAddr("eth0", address)
	flag := "--egress-cidr=192.168.1.200/32"
	c := testkit.NewCluster(t, site)
	c.API.Apply(`{apiVersion: v1, kind: Namespace,
		metadata: {name: shop, annotations: {podway.github.io/egress-address: 192.168.1.200}}}`)
	c.Start(flag)
	var pods []*lab.Pod
	for _, n := range c.Nodes {
		lab.Eventually(t, n.Name+" takes a pod", func() error {
			pod := n.NewPod("shop/on-" + n.Name)
			err := pod.Add()
			if err == nil {
				pods = append(pods, pod)
			}
			return err
		})
		startIPVS(c, n)
	}
	server := holder.AddPod("server")
	for name, ends := range map[string][2]string{
		"inside": {"10.96.0.81", server.Addrs[0].String()}, "outside": {"10.96.0.80", c.OutsideAddrs[0].String()},
	} {
		c.API.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: Service, metadata: {name: %[1]s, namespace: shop}, spec: {clusterIP: %[2]s, ports: [{port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{name: "", port: %[4]d}],
 metadata: {name: %[1]s, namespace: shop, labels: {kubernetes.io/service-name: %[1]s}},
 endpoints: [{addresses: [%[3]s]}]}`, name, ends[0], ends[1], lab.EchoPort))
	}
	inside, outside := netip.MustParseAddrPort("10.96.0.81:80"), netip.MustParseAddrPort("10.96.0.80:80")
	partner := netip.AddrPortFrom(c.OutsideAddrs[0], lab.EchoPort)
	waitSeen := func(t *testing.T, pod *lab.Pod, to netip.AddrPort, want netip.Addr) {
		t.Helper()
		var seen netip.Addr
		lab.Eventually(t, fmt.Sprint(pod.Name, " reaches ", to), func() (err error) {
			seen, err = pod.Reach(lab.TCP, to, attempt)
			return err
		})
		if seen != want {
			t.Errorf("%s sees %s as %s, want %s", to, pod.Name, seen, want)
		}
	}
	check := func(t *testing.T) {
		for _, pod := range pods {
			waitSeen(t, pod, partner, address.Addr())
			waitSeen(t, pod, inside, pod.Addrs[0])
		}
	}

	t.Run("on the fast path", func(t *testing.T) {
		for _, n := range c.Nodes {
			status := testkit.WaitStatus(t, n, "has tried the fast path", func(s testkit.DaemonStatus) bool {
				return s.FastPath.State != "off"
			})
			if status.FastPath.State != "on" {
				t.Errorf("the fast path of %s is %+v", n.Name, status.FastPath)
			}
		}
		check(t)
		session, err := pods[1].Dial(lab.TCP, partner, lab.Patience)
		lab.Must(t, "dialling", err)
		defer session.Close()
		for range 3 {
			lab.Must(t, "exchanging", session.Exchange(lab.Patience))
		}
		port := fmt.Sprint(netip.MustParseAddrPort(session.LocalAddr().String()).Port())
		for _, n := range c.Nodes {
			lab.Within(t, attempt*4, n.Name+" keeps the idle connection for hours", func() error {
				out := n.Run(testkit.Path("conntrack"), "-L", "-p", "tcp", "--sport", port)
				var seconds int
				_, _ = fmt.Sscanf(out[max(strings.Index(out, "tcp "), 0):], "tcp 6 %d", &seconds)
				if seconds < 60*60 {
					return fmt.Errorf("it has %s", out)
				}
				return nil
			})
		}
	})
	t.Run("IPVS sends nothing out with another address", func(t *testing.T) {
		waitSeen(t, server, outside, holder.Addrs[0])
		waitSeen(t, other.AddPod("plain"), outside, other.Addrs[0])
		waitSeen(t, pods[0], outside, address.Addr())
		if seen, err := pods[1].Reach(lab.TCP, outside, attempt); err == nil && seen != address.Addr() {
			t.Errorf("%s is seen as %s", pods[1].Name, seen)
		}
	})
	t.Run("inside the kernel's WireGuard", func(t *testing.T) {
		for _, n := range c.Nodes {
			_ = n.Daemon.Stop(syscall.SIGTERM)
		}
		c.Start(flag, "--encryption=wireguard")
		if testkit.Status(t, holder).Encryption.InProcess {
			t.Error("WireGuard runs in user space")
		}
		check(t)
	})
}
