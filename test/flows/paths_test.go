package flows

import (
	"net/netip"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// With encryption and an egress address, a pod's packets pass other devices and another node.
func TestEncryptionAndEgressAddressesChangeNoFlow(t *testing.T) {
	t.Parallel()
	c := testkit.NewCluster(t, lab.NewThreeNodes(t, lab.DualStack))
	c.API.Apply(`{apiVersion: v1, kind: Namespace,
  metadata: {name: shop, annotations: {podway.github.io/egress-address: "192.168.1.200"}}}`)
	manifest, err := exec.Command(filepath.Join(testkit.Root(), "scripts", "manifest"),
		"--set=egress.cidrs={192.168.1.200/32},flows.enabled=true").Output()
	lab.Must(t, "rendering the chart", err)
	c.API.Apply(string(manifest))
	c.Start("--flows", "--encryption=wireguard", "--egress-cidr=192.168.1.200/32")
	s := tenant{newScene(t, c), "shop"}
	pods := []*lab.Pod{s.pod("web", 1), s.pod("web", 2), s.pod("web", 3)}
	s.serve(pods[2].Host, 5432)
	s.serve(s.Outside, 443)
	for _, pod := range pods {
		for _, to := range []netip.Addr{s.OutsideAddrs[0], pods[2].Addrs[0], pods[2].Addrs[1]} {
			lab.Eventually(t, "the path works", func() error {
				seen, err := pod.Reach(lab.UDP, netip.AddrPortFrom(to, lab.EchoPort), lab.Patience/200)
				if err == nil && to == s.OutsideAddrs[0] && seen.String() != "192.168.1.200" {
					t.Fatalf("%s has left as %s", pod.Name, seen)
				}
				return err
			})
		}
	}
	const kib = 100
	for _, pod := range pods {
		s.exchange(s.dial(pod.Host, "tcp", s.OutsideAddrs[0], 443), kib)
	}
	for _, addr := range pods[2].Addrs {
		s.exchange(s.dial(pods[0].Host, "tcp", addr, 5432), kib)
	}
	s.stopDaemons()

	for filters, connections := range map[string]int{
		"--port 443": 3, "--port 443 --from shop/web --to 203.0.113.2": 3, "--port 443 --from web-5d8f-3": 1,
		"--port 5432": 2, "--port 5432 --from web-5d8f-1 --to web-5d8f-3": 2,
	} {
		got, least := s.expect(nil, filters, verdicts{"allowed": connections}), connections*kib<<10
		if got.BytesSent < least || got.BytesSent > least*3/2 || got.BytesReceived < 3*least ||
			got.BytesReceived > 4*least {
			t.Errorf("%s: want about %d and %d bytes, got %+v", filters, least, 3*least, got)
		}
	}
	s.until(nil, "", func(flows []flow) error {
		for _, f := range flows {
			if f.From.Workload != "web" {
				t.Errorf("no pod has made %+v", f)
			}
		}
		return nil
	})
}
