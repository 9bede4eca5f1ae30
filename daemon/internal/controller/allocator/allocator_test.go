package allocator

import (
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("helm"))
}

// chartAccount installs the chart and returns a kubeconfig with exactly the allocator's rights.
func chartAccount(t *testing.T, api *testkit.APIServer) string {
	manifest, err := exec.Command(filepath.Join(testkit.Root(), "scripts", "manifest"),
		"--set=rangeAllocator.enabled=true,clusterCIDRs={10.0.0.0/8}").Output()
	lab.Must(t, "rendering the chart", err)
	api.Apply(string(manifest))
	return api.AccountKubeconfig("podway-controller")
}

func TestNodesGetFreeRanges(t *testing.T) {
	host, addr := lab.NewHost(t, "control"), netip.MustParsePrefix("192.168.0.10/32")
	host.AddAddr("lo", addr)
	api := testkit.StartAPIServer(t, host, addr.Addr(), "--service-cluster-ip-range=10.244.0.0/23")
	kubeconfig := chartAccount(t, api)
	start := func() *lab.Process {
		return host.Start(exec.Command(testkit.Bin("podwayd"), "controller", "--kubeconfig="+kubeconfig,
			"--cluster-cidr=10.244.0.0/21,fd00:10:244::/56"))
	}
	wantRanges := func(node, want string) {
		t.Helper()
		lab.Eventually(t, node+" has "+want, func() error {
			if got := fmt.Sprint(testkit.Get[corev1.Node](api, "/api/v1/nodes/"+node).Spec.PodCIDRs); got != want {
				return fmt.Errorf("it has %s", got)
			}
			return nil
		})
	}

	// The first two ranges are the services', the third is a's, and the fourth holds b's address.
	api.AddNode("a", nil, lab.Prefixes("10.244.2.0/24", "fd00:10:244::/64"))
	api.AddNode("b", []netip.Addr{netip.MustParseAddr("10.244.3.7")}, nil)
	allocator := start()
	wantRanges("b", "[10.244.4.0/24 fd00:10:244:1::/64]")
	api.AddNode("c", nil, nil)
	wantRanges("c", "[10.244.5.0/24 fd00:10:244:2::/64]")

	// It keeps nothing, so a restart learns all from the API server.
	lab.Must(t, "stopping the allocator", allocator.Stop(syscall.SIGTERM))
	api.Create("/apis/networking.k8s.io/v1/servicecidrs", "{metadata: {name: more}, spec: {cidrs: [10.244.6.0/24]}}")
	api.AddNode("d", nil, nil)
	api.AddNode("e", nil, nil)
	start()
	wantRanges("d", "[10.244.7.0/24 fd00:10:244:3::/64]")

	api.WaitEvent("e", "no /24 of 10.244.0.0/21 is free", "--cluster-cidr")
	wantRanges("e", "[]")
	api.Delete("/api/v1/nodes/c")
	wantRanges("e", "[10.244.5.0/24 fd00:10:244:4::/64]")
	wantRanges("a", "[10.244.2.0/24 fd00:10:244::/64]")
}
