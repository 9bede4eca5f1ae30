//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
)

// Each revision of the release turns one more feature on, and a rollback loses it with its rights.
func TestHelmRollback(t *testing.T) {
	if os.Getenv("PODWAY_LAB_PROXY") != string(kubelab.NoProxy) {
		t.Skip("make e2e-services runs it")
	}
	stack := lab.DualStack
	s := newScene(t, kubelab.Start(t, kubelab.Options{
		Stack: stack, PodCIDRs: stack.Pick("10.244.0.0/16", "fd00:10:244::/56"), Flat: true,
	}))
	const proxyOnly, withAddresses = "2", "3"
	ranges := stack.Pick("192.168.0.200/32", "fd00::200/128")
	s.StartProxy(kubelab.NFTables)
	for _, values := range [][]string{
		{"serviceProxy.enabled=false"},
		{"serviceProxy.enabled=true"},
		{"serviceProxy.enabled=true", "loadBalancer.cidrs={" + kubelab.Join(ranges) + "}"},
	} {
		s.Helm(values...)
		s.AwaitRollout()
	}
	s.StopProxy()
	s.RouteToPods()
	s.InstallDNS()
	s.startPods()

	backend, addrs := s.backends()[0], []netip.Addr{ranges[0].Addr(), ranges[1].Addr()}
	ports := func(port int) string {
		return fmt.Sprintf(`[{"name": "tcp", "port": %d, "targetPort": 3000}, `+
			`{"name": "udp", "port": %[1]d, "targetPort": 3000, "protocol": "UDP"}]`, port)
	}
	passThroughAddresses := func(port uint16) {
		s.Control.Run("ip", "neigh", "flush", "all")
		s.passSoon(trips(s.outside, addrs, port, backend, false)...)
	}
	s.Apply(service("public", "type: LoadBalancer, selector: {name: "+backend.name+"}, ports: "+ports(80)))
	passThroughAddresses(80)

	for _, c := range []struct{ revision, problem, value string }{
		{proxyOnly, "LoadBalancerTurnedOff", "loadBalancer.cidrs"},
		{"1", "ServiceProxyTurnedOff", "serviceProxy.enabled"},
	} {
		s.RunHelm("rollback", "podway", c.revision)
		s.expectStoppedRollout(c.problem, c.value)
		passThroughAddresses(80)
		s.RunHelm("rollback", "podway", withAddresses)
		s.AwaitRollout()
	}
	// "kubectl apply" merges ports by their number, and would lose one of the two.
	s.Kubectl("patch", "service/public", "--type=merge", "--patch", `{"spec": {"ports": `+ports(81)+"}}")
	passThroughAddresses(81)
}
