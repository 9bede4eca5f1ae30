package hostcheck

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/podway/podway/internal/owned"
)

func TestOtherNetworksAreNamed(t *testing.T) {
	for _, c := range []struct {
		file, chain, want string
		fails             bool
	}{
		{"sys/class/net/eth0", "KUBE-SERVICES", "none has left anything", false},
		{"etc/cni/net.d/87-podman.conflist", "", "none has left anything", false},
		{"sys/class/net/vxlan.calico", "cali-FORWARD", "Calico problem left links vxlan.calico; iptables chains", true},
		{"sys/fs/bpf/tc/globals/cilium_lxc", "", "Cilium problem left eBPF objects tc/globals/cilium_lxc", true},
		{"sys/class/net/lo", "WEAVE-NPC", "Weave problem left iptables chains WEAVE-NPC", true},
		{"etc/cni/net.d/05-cilium.conflist", "", "05-cilium.conflist sorts before", true},
		{"etc/cni/net.d/10-flannel.conflist", "", "podwayctl migrate", false},
		{"etc/cni/net.d/10-calico.conflist", "cali-FORWARD", "Calico warning", false},
	} {
		host := Host{Root: fstest.MapFS{c.file: {}}, CNIConfDir: owned.CNIConfDir}
		results := host.OtherNetworks([]string{c.chain})
		if got := fmt.Sprint(results); !strings.Contains(got, c.want) || Fails(results) != c.fails {
			t.Errorf("%s gave %s, want %q", c.file, got, c.want)
		}
	}
}
