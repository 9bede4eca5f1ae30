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
	s.start(kubelab.IPTables)
	s.Apply(pod("doomed", "doomed", "node1", tester, ""))
	doomed := s.pods("doomed", 1)[0]
	s.mustMigrate("--node", "node1")
	s.traffic.Check("the first node's move")
	s.addPod("born", "node1")
	s.addPod("late", "node3")
	s.awaitCollection(doomed)
	s.moveAndReturnWithKills("calico-node", "Calico")
}

// This is Canal as RKE2 lays it out. Felix writes to legacy iptables here, and flanneld to the other back end.
func TestCalicoAsCanal(t *testing.T) {
	s := newCalicoScene(t, lab.IPv4, calicolab.Install{Backend: calicolab.Canal, Legacy: true})
	s.start(kubelab.IPTables)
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
