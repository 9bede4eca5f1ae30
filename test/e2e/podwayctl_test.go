//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// podwayctl returns the path of the one in the lab's image.
func podwayctl() string {
	return kubelab.Repo("dist/lab/podway/root/" + runtime.GOARCH + "/usr/local/bin/podwayctl")
}

// The operator is on no node, so each command goes by exec into a Podway pod.
func kubectlPodwayReachesEveryNode(s *scene) {
	dir := s.t.TempDir()
	lab.Must(s.t, "installing the kubectl plugin", os.Symlink(podwayctl(), filepath.Join(dir, "kubectl-podway")))
	podway := func(args ...string) string {
		s.t.Helper()
		var out strings.Builder
		cmd := s.Command("kubectl", append([]string{"podway"}, args...)...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "PATH="+dir), &out, &out
		if err := s.Control.Do(cmd.Run); err != nil {
			s.t.Fatalf("kubectl podway %s: %v\n%s", args, err, &out)
		}
		return out.String()
	}
	out := podway("check", "--timeout", "20s", "--egress", hostAndPort(s.outside.addrs[0], report.Port))
	if strings.Contains(out, "No pod could be added") {
		s.t.Errorf("the DaemonSet's rights do not suffice for the check's pod:\n%s", out)
	}
	lab.Must(s.t, "reading the check", holds(out, "ok direct", "ok vxlan", "Passed", "real pod on 3 nodes"))
	if strings.Contains(out, "Not tried") {
		s.t.Errorf("something was left out:\n%s", out)
	}
	lab.Must(s.t, "reading the status",
		holds(podway("status", "--node", "node3"), "node3, podwayd lab-current", "well"))
	client, backend := s.clients[0], s.backends()[1]
	s.await("the check's pods are gone", func() error {
		leases := podway("leases", "--node", client.node)
		if strings.Contains(leases, "podwayctl-check") {
			return fmt.Errorf("the leases are:\n%s", leases)
		}
		return holds(leases, client.addrs[0].String(), "default/"+client.name)
	})
	lab.Must(s.t, "reading the explanation", holds(podway("explain", client.name, "svc/"+backend.name+":80"),
		backend.addrs[0].String(), "vxlan: it is not on the same link", "not translated", "passes"))
	lab.Must(s.t, "fetching a report",
		holds(podway("report", "--node", "node2", filepath.Join(dir, "report.tar.gz")), "Wrote"))
	lab.Must(s.t, "reading the report", holds(s.Control.Run("tar", "-xOf", filepath.Join(dir, "report.tar.gz"),
		"podway-report/podwayd.log", "podway-report/kubernetes-node.json"), "msg=ready", "podCIDRs"))
}
