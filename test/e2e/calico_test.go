//go:build e2e

package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// Calico's manifest gives its pods no grace period, so their objects go while Felix still runs.
func TestCalicoByManifest(t *testing.T) {
	s := newCalicoScene(t, lab.DualStack, calicolab.Install{Backend: calicolab.VXLAN})
	s.start(kubelab.IPTables, nil)
	s.Apply(pod("doomed", "doomed", "node1", tester, ""))
	doomed := s.pods("doomed", 1)[0]
	s.mustMigrate("--node", "node1")
	s.traffic.Check("the first node's move")
	s.addPod("born", "node1")
	s.addPod("late", "node3")
	s.awaitCollection(doomed)
	s.moveAndReturnWithKills("calico-node", "Calico")
}

// This cluster also has Felix and kube-proxy in their nftables modes, and Podway records flows.
func TestCalicoByOperator(t *testing.T) {
	s := newCalicoScene(t, lab.DualStack, calicolab.Install{
		Backend: calicolab.VXLAN, VXLANMode: "Always", NFTables: true, GraceSeconds: 5,
	})
	s.start(kubelab.NFTables, s.startOperator("VXLAN"), "flows.enabled=true")
	s.mustMigrate("--node", "node1")
	s.traffic.Check("the first node's move")
	s.addPod("born", "node1")
	s.mustMigrate()
	s.awaitNothing(ofCalico)
	s.traffic.Check("the other nodes' move")
	// These are masqueraded into Podway's tunnel, also by node2, on which Podway has started no pod.
	for _, machine := range s.machines {
		s.keepOpen(s.traffic, s.Outside, machine.addrs, backendNodePort+1)
	}
	s.mustMigrate("--rollback")
	s.finish()
}

// Felix writes to legacy iptables here, and flanneld to the other back end.
func TestCalicoAsCanal(t *testing.T) {
	s := newCalicoScene(t, lab.IPv4, calicolab.Install{Backend: calicolab.Canal, Legacy: true})
	s.start(kubelab.IPTables, nil)
	for _, client := range s.clients {
		s.keepConnecting(client, s.outside)
	}
	s.mustMigrate("--node", "node1")
	s.traffic.Check("the first node's move")
	s.addPod("born", "node1")
	s.moveAndReturnWithKills("canal", "Canal")
}

func (s *calicoScene) moveAndReturnWithKills(daemon, title string) {
	for _, step := range []string{"stopping " + daemon, "running podwayd alone", "moved"} {
		s.killMigrateAt(step)
	}
	s.mustMigrate()
	s.awaitNothing(ofCalico)
	s.traffic.Check("the other nodes' move")
	for _, step := range []string{"giving the pods to " + title, "starting " + daemon, "testing the promises"} {
		s.killMigrateAt(step, "--rollback")
	}
	s.mustMigrate("--rollback")
	s.traffic.Check("the first rollback")

	// node1 now has a pod that Podway started. A run that turns round finds its return half done.
	s.mustMigrate("--node", "node1")
	s.killMigrateAt("starting "+daemon, "--rollback")
	s.mustMigrate("--node", "node1")
	s.traffic.Check("the second move")
	s.mustMigrate("--rollback")
	s.finish()
}

// keepConnecting makes one new connection after another, each of which needs the masquerade.
func (s *calicoScene) keepConnecting(from, to peer) {
	inPod, target := s.inPod(from), hostAndPort(to.addrs[0], report.Port)
	s.traffic.Watch(from.name+" anew to "+to.name, func() error {
		time.Sleep(50 * time.Millisecond)
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		conn, err := inPod.DialContext(ctx, "tcp", target)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// With plain BGP, migrate first has Calico switch to VXLAN. BIRD goes on running, so the first node to return has no
// peer, and its pod is not ready.
func TestCalicoWithBGP(t *testing.T) {
	s := newCalicoScene(t, lab.IPv4, calicolab.Install{Backend: calicolab.BIRD, GraceSeconds: 5})
	s.install(kubelab.IPTables, s.startOperator("None"))
	out, _ := s.migrate()
	lab.Must(t, "reading the refusal", holds(out, "No obstacle found", "nothing has changed", "--switch-to-vxlan"))
	out, _ = s.migrate("--switch-to-vxlan", "--timeout=1ms")
	lab.Must(t, "reading the failure", holds(out, "has its old back end again"))
	lab.Must(t, "reading the Installation", holds(s.Kubectl("get", "--raw", installationPath), `"None"`))
	s.watch()
	s.killMigrateAt("switched", "--switch-to-vxlan")
	s.traffic.Measure("Calico's switch to VXLAN")
	s.mustMigrate("--node", "node1")
	s.traffic.Check("the first node's move")
	lab.Must(t, "reading the Installation", holds(s.Kubectl("get", "--raw", installationPath), `"VXLANCrossSubnet"`))
	s.addPod("born", "node1")
	s.mustMigrate()
	s.awaitNothing(ofCalico)
	s.traffic.Check("the other nodes' move")
	s.mustMigrate("--rollback")
	s.finish()
}
