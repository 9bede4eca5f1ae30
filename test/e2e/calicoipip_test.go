//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/internal/kubelab"
)

// ipipObjects are the pool of Calico's plain manifest, and the overrides that some installers add to it.
const ipipObjects = `---
{apiVersion: crd.projectcalico.org/v1, kind: IPPool, metadata: {name: default-ipv4-ippool},
spec: {cidr: %s, blockSize: 26, ipipMode: Always, vxlanMode: Never, natOutgoing: true, nodeSelector: all()}}
---
{apiVersion: crd.projectcalico.org/v1, kind: FelixConfiguration, metadata: {name: default},
spec: {ipipEnabled: true, vxlanEnabled: false}}`

// fromTunnelAddress matches the connections whose source was a node's address on tunl0, which Calico takes away: those
// that a node opened to another node's pod, and those that it passed on to one.
var fromTunnelAddress = regexp.MustCompile(fmt.Sprintf(`^(node2 to |outside to \S+:%d:)`, backendNodePort+1))

// Calico's plain manifest has IPIP. Its pods have an MTU of 1480, which is more than fits in VXLAN.
func TestCalicoWithIPIP(t *testing.T) {
	s := newCalicoScene(t, lab.IPv4, calicolab.Install{Backend: calicolab.BIRD})
	s.standInForIPIP()
	s.await("Calico's kinds are served", func() error {
		_, err := s.TryKubectl("get", "ippools,felixconfigurations")
		return err
	})
	s.Apply(fmt.Sprintf(ipipObjects, s.Pools[0]))
	s.start(kubelab.IPTables)
	lab.Must(t, "reading the routes", holds(s.node("node1").Shell("ip route"), "dev tunl0 proto bird"))

	s.killMigrateAt("switched", "--switch-to-vxlan")
	_, broken := s.traffic.Tally("Calico's switch to VXLAN")
	for _, err := range broken {
		t.Log("broken:", err)
		if !fromTunnelAddress.MatchString(err.Error()) {
			t.Errorf("the switch broke %v", err)
		}
	}

	s.watch()
	s.mustMigrate("--node", "node1")
	s.traffic.Check("the first node's move")
	s.addPod("born", "node1")
	s.mustMigrate()
	s.awaitNothing(ofCalico)
	s.awaitNothing(regexp.MustCompile(`tunl0.*\bUP\b.*|.*dev tunl0.*`))
	s.traffic.Check("the other nodes' move")
	s.mustMigrate("--rollback")
	s.finish()
}

// standInForIPIP is for a kernel without IPIP. Felix and BIRD accept any link named tunl0, and this one too carries a
// packet to the node that its route names as the next hop.
func (s *calicoScene) standInForIPIP() {
	if _, err := s.Nodes[0].TryShell("ip link show tunl0"); err == nil {
		return // the kernel's own
	}
	mac := func(i int) string { return fmt.Sprintf("02:00:00:00:00:%02x", i+1) }
	for i, n := range s.Nodes {
		n.Shell(fmt.Sprintf("ip link add tunl0 address %s type vxlan id 4 dstport 4004 local %s nolearning\n"+
			"ip link set tunl0 up", mac(i), n.Addrs[0]))
		for j, peer := range s.Nodes {
			n.Shell(fmt.Sprintf(`ip neighbour add %[1]s lladdr %[2]s dev tunl0 nud permanent
				/usr/sbin/bridge fdb add %[2]s dev tunl0 dst %[1]s`, peer.Addrs[0], mac(j)))
		}
	}
}
