//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/flannellab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// flannelSet takes the place of flanneld's pods, which only have to come and go.
const flannelSet = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-flannel-ds, namespace: kube-system}
spec:
  selector: {matchLabels: {app: flannel}}
  template:
    metadata: {labels: {app: flannel}}
    spec:
      hostNetwork: true
      terminationGracePeriodSeconds: 0
      tolerations: [{operator: Exists}]
      containers: [{name: flanneld, image: "pause:lab"}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: forgotten}
spec: {podSelector: {matchLabels: {name: backend-node3}}, ingress: [{from: [{podSelector: {}}]}]}
`

func TestMigration(t *testing.T) {
	t.Parallel()
	c := kubelab.Start(t, kubelab.Options{
		Stack: lab.DualStack, PodCIDRs: lab.Prefixes("10.244.0.0/16", "fd00:10:244::/56"),
	})
	s := newScene(t, c)
	flannelds := s.startFlannel()
	c.Apply(flannelSet)
	c.Helm("takeOver=flannel")
	c.StartProxy(kubelab.IPTables)
	s.startPods()
	traffic := s.openConnections()
	containers := s.containerIDs("app in (client,backend)")
	s.await("the helpers run", func() error {
		_, err := s.migrate("--dry-run")
		return err
	})

	out, err := s.migrate()
	lab.Must(t, "reading the refusal", holds(out, "NetworkPolicy default/forgotten", "Isolates default/backend-node3",
		"Would refuse TCP from 10.244.", "--enforce-policies"))
	if err == nil {
		t.Fatal("it moved without consent to the policy")
	}
	s.Kubectl("delete", "networkpolicy", "forgotten")

	// The daemon refuses this node.
	const canal = "/etc/cni/net.d/20-canal.conflist"
	s.node("node2").Shell(`echo '{"name": "k8s", "plugins": [{"type": "calico"}]}' >` + canal)
	out, _ = s.migrate("--node", "node2", "--force")
	lab.Must(t, "reading the failure",
		holds(out, "Obstacle", "node2 did not move, and runs flannel again", "nothing has changed"))
	s.node("node2").Shell("rm " + canal)

	s.mustMigrate("--node", "node1")
	traffic.Check("the first node's move")
	s.killMigrateAt("running podwayd alone")
	s.killMigrateAt("moved")
	s.mustMigrate()
	traffic.Check("the other nodes' move")
	s.Apply(pod("born", "born", "node1", tester+", ports: [{containerPort: 3000, hostPort: 8099}]", ""))
	born := s.pods("born", 1)[0]
	s.keepOpen(traffic, s.inPod(born), s.clients[2].addrs, report.Port)
	s.keepOpen(traffic, s.Outside, s.machines[0].addrs, 8099)
	maps.Copy(containers, s.containerIDs("app=born"))
	s.await("flannel's links are gone", func() error {
		if links := s.node("node1").Run("ip", "link"); strings.Contains(links, "flannel") {
			return fmt.Errorf("node1 has\n%s", links)
		}
		return nil
	})
	traffic.Check("the end of flannel")

	s.killMigrateAt("giving the pods to flannel", "--rollback")
	s.mustMigrate("--rollback")
	s.routeAsFlannel(flannelds)
	traffic.Check("the rollback")
	if now := s.containerIDs("app in (client,backend,born)"); !maps.Equal(now, containers) {
		t.Errorf("the containers were\n%v\nand are\n%v", containers, now)
	}
	for _, n := range s.Nodes {
		if left := n.Shell("ip link; nft list tables; ls /etc/cni/net.d"); strings.Contains(left, "podway") ||
			strings.Contains(left, " pw") {
			t.Errorf("%s still has something of Podway's:\n%s", n.Name, left)
		}
	}
	s.Kubectl("delete", "pod", "born")
	if left := s.node("node1").Shell("iptables-save; ls /var/lib/cni/networks/cbr0"); strings.Contains(left, "8099") ||
		strings.Contains(left, born.addrs[0].String()+"\n") {
		t.Errorf("flannel's DEL did not free the pod that Podway started:\n%s", left)
	}
}

func (s *scene) migrate(args ...string) (string, error) {
	var out strings.Builder
	cmd := s.Command(podwayctl(), append([]string{"migrate"}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := s.Control.Do(cmd.Run); err != nil {
		return out.String(), fmt.Errorf("podwayctl migrate %s: %w\n%s", args, err, &out)
	}
	return out.String(), nil
}

// killMigrateAt kills a run as soon as it announces a step.
func (s *scene) killMigrateAt(step string, args ...string) {
	s.t.Helper()
	cmd := s.Command(podwayctl(), append([]string{"migrate"}, args...)...)
	out, err := cmd.StdoutPipe()
	lab.Must(s.t, "making a pipe", err)
	cmd.Stderr = cmd.Stdout
	lab.Must(s.t, "starting podwayctl", s.Control.Do(cmd.Start))
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()
	var said []string
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if strings.HasSuffix(lines.Text(), step) {
			return
		}
		said = append(said, lines.Text())
	}
	s.t.Fatalf("podwayctl migrate %s never said %q:\n%s", args, step, strings.Join(said, "\n"))
}

func (s *scene) mustMigrate(args ...string) {
	s.t.Helper()
	began := time.Now()
	out, err := s.migrate(args...)
	lab.Must(s.t, "migrating", err)
	s.t.Logf("podwayctl migrate %s took %s:\n%s", args, time.Since(began).Round(time.Second), out)
}

// buildReferencePlugins returns their folder.
func (s *scene) buildReferencePlugins() string {
	const reference = "github.com/containernetworking/plugins/plugins/"
	plugins := filepath.Join(os.Getenv("PODWAY_LAB_DIR"), "cni") + "/"
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", plugins, reference+"main/bridge",
		reference+"main/loopback", reference+"ipam/host-local", reference+"meta/portmap", reference+"meta/bandwidth")
	if out, err := build.CombinedOutput(); err != nil {
		s.t.Fatalf("building the reference plugins: %v\n%s", err, out)
	}
	return plugins
}

func (s *scene) startFlannel() (flannelds []*flannellab.Flanneld) {
	plugins := s.buildReferencePlugins()
	for _, n := range s.Nodes {
		object, err := n.Object()
		lab.Must(s.t, "reading a Node", err)
		f := &flannellab.Flanneld{
			Config: flannellab.Config{Backend: "vxlan", Networks: s.PodCIDRs, Port: 8472}, Host: n.Host, Addrs: n.Addrs,
			Ranges: lab.Prefixes(object.Spec.PodCIDRs...), StateDir: "/var/lib/cni", RunDir: "/run/flannel",
		}
		n.Shell(fmt.Sprintf(`mkdir -p /opt/cni/bin /etc/cni/net.d /run/flannel; cp %s* /opt/cni/bin
			printf %%s '%s' >/run/flannel/subnet.env; printf %%s '%s' >/etc/cni/net.d/10-flannel.conflist`,
			plugins, f.SubnetEnv(), f.Conflist()))
		flannelds = append(flannelds, f)
	}
	s.routeAsFlannel(flannelds)
	return flannelds
}

func (s *scene) routeAsFlannel(flannelds []*flannellab.Flanneld) {
	for i, f := range flannelds {
		object, err := s.Nodes[i].Object()
		lab.Must(s.t, "reading a Node", err)
		s.Kubectl("patch", "node", object.Name, "--type=merge", "--patch="+f.Start(object))
	}
	nodes, err := kubelab.Get[corev1.NodeList](s.Cluster, "/api/v1/nodes")
	lab.Must(s.t, "listing the Nodes", err)
	for _, f := range flannelds {
		f.Route(nodes.Items)
	}
}

func (s *scene) containerIDs(selector string) map[string]string {
	ids := map[string]string{}
	for _, pod := range s.list(selector) {
		ids[pod.Name] = fmt.Sprint(pod.Status.ContainerStatuses[0].ContainerID, pod.Status.PodIPs)
	}
	return ids
}

// inPod returns a pod's network namespace, which the runtime's cache names.
func (s *scene) inPod(p peer) *lab.Host {
	n := s.node(p.node)
	// Newest first, since a file stays if its pod was deleted under another network's config.
	name := n.Shell(fmt.Sprintf(`grep -h '"%s/' $(ls -t /var/lib/cni/results/*-eth0) |
		grep -o 'netns/[0-9a-z-]*' | head -1`, p.addrs[0]))
	pid := strings.TrimPrefix(n.Enter()[1], "--target=")
	return lab.AdoptHost(s.t, p.name, "/proc/"+pid+"/root/run/"+strings.TrimSpace(name))
}

// openConnections covers pods, ClusterIPs, NodePorts and hostPorts, to nodes and out of the cluster.
func (s *scene) openConnections() *flannellab.Traffic {
	traffic := flannellab.NewTraffic(s.t)
	backends := s.backends()
	for _, client := range s.clients {
		from := s.inPod(client)
		s.keepOpen(traffic, from, s.outside.addrs, report.Port)
		s.keepOpen(traffic, from, s.machines[1].addrs, report.Port)
		s.keepOpen(traffic, from, backends[0].addrs, report.Port)
		s.keepOpen(traffic, from, s.clusterIPs(backends[1].name), 80)
	}
	for _, machine := range s.machines {
		s.keepOpen(traffic, s.Outside, machine.addrs, backendNodePort+1)
	}
	s.keepOpen(traffic, s.Outside, s.machines[0].addrs, backendHostPort)
	s.keepOpen(traffic, s.node("node2").Host, backends[0].addrs, report.Port)
	return traffic
}

// keepOpen asks again and again on one connection to each address.
func (s *scene) keepOpen(traffic *flannellab.Traffic, from *lab.Host, to []netip.Addr, port uint16) {
	for _, addr := range to {
		s.await(fmt.Sprint(from.Name, " reaches ", hostAndPort(addr, port)), func() error {
			ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Second)
			defer cancel()
			conn, err := from.DialContext(ctx, "tcp", hostAndPort(addr, port))
			if err != nil {
				return err
			}
			s.t.Cleanup(func() { _ = conn.Close() })
			reader := bufio.NewReader(conn)
			traffic.Add(from.Name+" to "+hostAndPort(addr, port), func() error {
				_ = conn.SetDeadline(time.Now().Add(lab.Patience / 2))
				_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: lab\r\n\r\n") // reading finds the cause
				response, err := http.ReadResponse(reader, nil)
				if err != nil {
					return err
				}
				_, err = io.Copy(io.Discard, response.Body)
				return errors.Join(err, response.Body.Close())
			})
			return nil
		})
	}
}
