package ranges

import (
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func growingCluster(t *testing.T, firstRange string) *testkit.Cluster {
	site := lab.NewSite(t, lab.IPv4)
	site.AddNode(site.Near).Ranges = lab.Prefixes(firstRange)
	site.AddNode(site.Far)
	c := testkit.NewCluster(t, site)
	chart := exec.Command(filepath.Join(testkit.Root(), "scripts", "manifest"), "--set=growCIDRs={10.245.0.0/16}")
	manifest, err := chart.Output()
	lab.Must(t, "rendering the chart", err)
	c.API.Apply(string(manifest))
	return c.Start(clusterCIDRs, "--fast-path=false")
}

// addAsKubelet tries again while the node has no address, and fails on any other error.
func addAsKubelet(t *testing.T, pod *lab.Pod) {
	lab.Eventually(t, pod.Name+" starts", func() error {
		err := pod.Add()
		if err != nil && !strings.Contains(err.Error(), "no free address") {
			t.Errorf("adding %s: %v", pod.Name, err)
		}
		return err
	})
}

func TestBurstOf500PodsOntoASmallNodeEndsWithAllRunning(t *testing.T) {
	t.Parallel()
	c := growingCluster(t, "10.244.1.0/26")
	startController(c, "--grow-cidr=10.245.0.0/16")
	pods := make([]*lab.Pod, 500)
	var adding errgroup.Group
	adding.SetLimit(8)
	for i := range pods {
		pods[i] = c.Nodes[0].NewPod(fmt.Sprint("p", i))
		adding.Go(func() error {
			if !t.Failed() { // each further pod would wait as long
				addAsKubelet(t, pods[i])
			}
			return nil
		})
	}
	_ = adding.Wait()
	client, seen := c.Nodes[1].AddPod("client"), map[netip.Addr]bool{}
	for _, pod := range pods {
		if len(pod.Addrs) != 1 || seen[pod.Addrs[0]] {
			t.Fatalf("%s has %v", pod.Name, pod.Addrs)
		}
		seen[pod.Addrs[0]] = true
		lab.Must(t, "reaching "+pod.Name, client.ReachUntranslated(pod.Addrs[0], lab.Patience))
	}
	if ranges := listed(c, "node1"); strings.Count(ranges, "/26") != 8 {
		t.Errorf("500 pods took the extra ranges %s, want 8 of size /26", ranges)
	}
}

func TestControllerRunsOutOfSpaceGetsMoreAndTakesRangesBack(t *testing.T) {
	t.Parallel()
	c := growingCluster(t, "10.244.1.0/29")
	n := c.Nodes[0]
	waitListed := func(want string) {
		t.Helper()
		lab.Eventually(t, "the Node lists "+want, func() error {
			if got := listed(c, n.Name); got != want {
				return fmt.Errorf("it lists %q", got)
			}
			return nil
		})
	}
	waitSays := func(p *lab.Process, words string) {
		t.Helper()
		lab.Eventually(t, "the controller says "+words, func() error {
			if !strings.Contains(p.Output(), words) {
				return errors.New(p.Output())
			}
			return nil
		})
	}
	var pods []*lab.Pod
	add := func(count int) {
		for range count {
			pods = append(pods, n.NewPod(fmt.Sprint("p", len(pods))))
			addAsKubelet(t, pods[len(pods)-1])
		}
	}
	leader := startController(c, "--grow-cidr=10.245.0.0/29")
	add(4)
	waitListed("10.245.0.0/29") // before the node is full
	add(6)
	c.API.WaitEvent(n.Name, "no /29 of its family is free", "another --grow-cidr")

	next := startController(c, "--grow-cidr=10.245.0.0/29,10.245.8.0/24", "--release-after=1s")
	waitSays(next, "another process holds it")
	if got := listed(c, n.Name); got != "10.245.0.0/29" {
		t.Errorf("a controller that does not lead has made the list %q", got)
	}
	_ = leader.Stop(syscall.SIGKILL)
	add(1)
	wantIn(t, pods[10].Addrs[0], "10.245.8.0/29")
	testkit.WaitPromises(t, []*lab.Pod{pods[0], pods[9], pods[10], c.Nodes[1].AddPod("client")})

	for _, pod := range pods[1:] {
		lab.Must(t, "deleting a pod", pod.Del())
	}
	waitListed("")
	testkit.WaitRoutes(t, c.Nodes[1].Host, "", lab.Prefixes("10.245.0.0/29", "10.245.8.0/29")...)

	c.API.AddNode("intruder", nil, lab.Prefixes("10.245.8.128/25"))
	c.API.WaitEvent("intruder", "10.245.8.128/25", "inside --grow-cidr 10.245.8.0/24")
}
