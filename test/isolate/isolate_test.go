package isolate

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/isolation"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/internal/fastlab"
	"github.com/podway/podway/test/testkit"
)

func words(all ...string) []string { return all }

// wantFast waits until the fast path carries a neighbour's open connection into the suspect.
func (s *scene) wantFast(session *lab.Session) {
	lab.Eventually(s.t, "the fast path carries a connection", func() error {
		before := fastlab.Forwarded(s.t, s.node)
		lab.Must(s.t, "using the connection", session.Exchange(lab.Patience))
		if n := fastlab.Forwarded(s.t, s.node) - before; n > 0 {
			return fmt.Errorf("%d packets took the normal path", n)
		}
		return nil
	})
}

func TestNothingPassesButTheNodesProbes(t *testing.T) {
	s := newScene(t)
	sessions := s.open()
	s.wantFast(sessions[0])
	if !s.otherFramesArrive() {
		t.Fatal("the set-up needs frames that are not IP to reach the node")
	}

	s.ctl(0, words("shop/web", "is isolated"), "isolate", "shop/web")
	s.wantCutOff("at once", sessions)
	s.wantProbes("at once")
	if s.otherFramesArrive() {
		t.Error("frames that are not IP reach the node")
	}
	lab.Must(t, "the neighbours' own connection",
		s.neighbours[0].ReachUntranslated(s.neighbours[2].Addrs[0], lab.Patience))
	lab.Must(t, "CHECK", s.suspect.Check())

	s.ctl(0, words("Isolated", "shop/web"), "status")
	s.wantCutOff("for the record", nil)
	drops := strings.Join(strings.Fields(s.ctl(0, nil, "drops", "--pod", "shop/web", "--since", "1h")), " ")
	for _, want := range []string{
		"ingress default/pod1 shop/web 7007/TCP", "egress shop/web default/pod1 7007/UDP",
		"egress shop/web " + s.OutsideAddrs[1].String() + " 7007/TCP", "isolated by podwayctl isolate",
	} {
		if !strings.Contains(drops, want) {
			t.Errorf("drops lacks %q: %s", want, drops)
		}
	}
	s.ctl(0, words("No drops"), "drops", "--since", "2999-01-01T00:00:00Z")
	s.ctl(2, words("such as 90s"), "drops", "--since", "yesterday")
	s.wantMetric("podway_isolated_pods 1")

	_ = s.node.Daemon.Stop(syscall.SIGKILL)
	s.nft("flush ruleset")
	s.wantCutOff("after a flush with no daemon", sessions)
	s.wantProbes("after a flush with no daemon")

	s.StartDaemon(s.node)
	s.node.WaitReady()
	s.wantCutOff("with the next daemon", sessions)
	lab.Eventually(t, "the table is back", func() error {
		_, err := s.node.Try(testkit.Path("nft"), "list table inet "+owned.IsolateTable)
		return err
	})

	s.ctl(0, words("no longer isolated"), "isolate", "--undo", "-n", "shop", "web")
	s.wantFast(s.open()[0])
	s.ctl(0, words("was not isolated"), "isolate", "--undo", "shop/web")
	s.wantNoTrace()
}

func (s *scene) wantMetric(line string) {
	s.t.Helper()
	response, err := s.node.HTTP().Get(lab.HealthURL + "/metrics")
	lab.Must(s.t, "scraping", err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil || !strings.Contains(string(page), line) {
		s.t.Errorf("the metrics lack %q: %v", line, err)
	}
}

func (s *scene) wantNoTrace() {
	s.t.Helper()
	if tables := s.nft("list tables"); strings.Contains(tables, owned.IsolateTable) {
		s.t.Errorf("the tables are %s", tables)
	}
	for _, path := range isolation.Paths(s.node.DataDir) {
		if _, err := os.Stat(path); err == nil {
			s.t.Errorf("%s remains", path)
		}
	}
}

func TestIsolationLastsAsLongAsThePod(t *testing.T) {
	s := newScene(t)
	s.ctl(2, words("one pod"), "isolate")
	s.ctl(2, words("default/web"), "isolate", "web")
	s.ctl(2, words("no pod's name"), "isolate", "shop/web/0")
	s.ctl(2, words("unknown flag"), "isolate", "--force", "shop/web")
	s.ctl(1, words("no pod shop/none"), "isolate", "shop/none")
	s.ctl(1, words("no pod shop/none"), "isolate", "--undo", "shop/none")
	s.wantNoTrace()

	_ = s.node.Daemon.Stop(syscall.SIGKILL)
	s.ctl(0, words("is isolated"), "isolate", "shop/web")
	s.wantCutOff("with no daemon", nil)

	// The node reboots: the sandbox and the run folder's copy of the list are lost. The new sandbox
	// has a limit on what it sends, whose qdisc takes the place of tc filters.
	lab.Must(t, "deleting the sandbox", s.suspect.Del())
	lab.Must(t, "clearing the run folder", os.Remove(isolation.Paths(s.node.DataDir)[0]))
	s.suspect = s.sandbox("uid-1")
	s.suspect.Runtime.CapabilityArgs["bandwidth"] = map[string]int{"egressRate": 1e9, "ingressRate": 1e9}
	added := make(chan error)
	go func() { added <- s.suspect.Add() }()
	lab.Must(t, "a pod that is not isolated starts with no daemon", s.node.NewPod("other").Add())
	select {
	case err := <-added:
		t.Fatalf("the isolated pod's ADD did not wait for the daemon: %v", err)
	default:
	}
	s.StartDaemon(s.node)
	lab.Must(t, "adding the second sandbox", <-added)
	_ = s.node.Daemon.Stop(syscall.SIGKILL)
	s.nft("flush ruleset")
	s.wantCutOff("in the second sandbox", nil)
	s.wantProbes("in the second sandbox")

	// A pod of the same name and address is another pod.
	addrs := s.suspect.Addrs
	lab.Must(t, "deleting the pod", s.suspect.Del())
	s.StartDaemon(s.node)
	s.node.WaitReady()
	s.suspect = s.sandbox("uid-2")
	s.suspect.Runtime.CapabilityArgs["ips"] = addrs
	lab.Must(t, "adding its successor", s.suspect.Add())
	s.open()
	if status := s.ctl(0, nil, "status"); strings.Contains(status, "Isolated") {
		t.Errorf("status still shows the pod that has ended: %s", status)
	}

	s.ctl(0, words("is isolated"), "isolate", "shop/web")
	_ = s.node.Daemon.Stop(syscall.SIGTERM)
	s.ctl(0, words(owned.IsolateTable), "uninstall", "--cni-conf-dir", s.node.ConfDir, "--cni-bin-dir", s.node.BinDir)
	s.wantNoTrace()
}

// The chart grants no CAP_SYS_ADMIN when the fast path is off.
func TestWithoutEBPFTheTableIsolatesAndTheCommandSaysWhatIsMissing(t *testing.T) {
	s := newScene(t, "--fast-path=false")
	sessions := s.open()
	_ = s.node.Daemon.Stop(syscall.SIGKILL)
	setpriv, err := exec.LookPath("setpriv")
	lab.Must(t, "finding setpriv", err)
	out, err := s.node.Try(setpriv, "--bounding-set=-sys_admin,-bpf", testkit.Bin("podwayctl"), "isolate", "shop/web",
		"--data-dir", s.node.DataDir)
	if err == nil || !testkit.ContainsAll(out, "is isolated", "flush", "CAP_SYS_ADMIN") {
		t.Fatalf("the command ends with %v: %s", err, out)
	}
	s.wantCutOff("by the table alone", sessions)
	s.wantProbes("by the table alone")
}
