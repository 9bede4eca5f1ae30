//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// Each step runs the commands of the manual, and builds on the one before.
func TestKubeadm(t *testing.T) {
	s := newScene(t, kubelab.StartKubeadm(t))
	s.CNIBinDir = "/usr/lib/cni"
	s.Kubectl("taint", "node", "node1", "node-role.kubernetes.io/control-plane-")
	r := newReader(s)
	for _, step := range []struct {
		name string
		run  func(*scene)
	}{
		{"WrongConfigFolderIsNamed", r.wrongConfigFolderIsNamed},
		{"DefaultInstallNamesTheFolder", r.defaultInstallNamesTheFolder},
		{"TheValueItNamesWorks", r.valueForTheFolderWorks},
		{"ExamplePoliciesOpenWhatTheySay", examplePoliciesOpenWhatTheySay},
		{"EncryptionAndMetrics", r.encryptionAndMetrics},
		{"Upgrade", r.upgrade},
		{"FailedTakeoverDeletesNothing", r.failedTakeoverDeletesNothing},
		{"MoveToHelm", r.moveToHelm},
		{"Uninstall", r.uninstall},
	} {
		if !s.run(step.name, step.run) {
			return
		}
	}
}

func (r *reader) wrongConfigFolderIsNamed(s *scene) {
	r.set(s, "cni:\n  confDir: /var/lib/rancher/k3s/agent/etc/cni/net.d\n")
	r.follow(s, "Without a Helm release")
	s.await("the Node has the Event", func() error {
		return holds(s.Kubectl("describe", "node/node3"), "RuntimeMissesConfig", "cni.confDir", "not initialized")
	})
}

func (r *reader) defaultInstallNamesTheFolder(s *scene) {
	out, _ := s.Nodes[0].TryShell(podwayctl() + " preflight --host")
	lab.Must(s.t, "reading the preflight", holds(unwrapped(out), "cni.binDir to /usr/lib/cni"))
	s.t.Log(out)

	r.follow(s, "Apply the manifest")
	// CoreDNS waits on one of the nodes.
	s.await("the status names the value", func() error {
		out, _ := r.try(s, "podwayctl status --all")
		return holds(unwrapped(out), "RuntimeMissesPlugins", "cni.binDir (--cni-bin-dir) to /usr/lib/cni")
	})
	out, err := r.try(s, r.blocks(s, "Check it", "sh")[0])
	if err == nil {
		s.t.Fatalf("the check passed:\n%s", out)
	}
	lab.Must(s.t, "reading the check", holds(unwrapped(out), "cni.binDir", "to /usr/lib/cni", "Failed"))
	s.t.Log(out)
}

func (r *reader) valueForTheFolderWorks(s *scene) {
	r.set(s, r.blocks(s, "The CNI folders", "yaml")[0])
	r.follow(s, "Without a Helm release")
	r.clients = s.startClients()
	lab.Must(s.t, "reading the check", holds(r.follow(s, "Check it"), "real pod on 2 nodes", "--egress", "Passed"))
}

// stillConnected uses the pods that were started first.
func (r *reader) stillConnected(s *scene) {
	s.t.Helper()
	a, b := r.clients[0], r.clients[1]
	s.passSoon(append(trips(a, b.addrs, report.Port, b, true), trips(b, a.addrs, report.Port, a, true)...)...)
}

// awaitStatus waits until both nodes are well, and their rows hold some words.
func (r *reader) awaitStatus(s *scene, words string) {
	s.t.Helper()
	s.await("both nodes show "+words, func() error {
		out, err := r.try(s, "podwayctl status --all")
		if err != nil || strings.Count(unwrapped(out), words) != 2 {
			return fmt.Errorf("the status is:\n%s", out)
		}
		return nil
	})
}

func (r *reader) encryptionAndMetrics(s *scene) {
	r.set(s, r.blocks(s, "Metrics", "yaml")[0])
	steps := r.blocks(s, "Encryption", "yaml")
	r.set(s, steps[0])
	r.follow(s, "Without a Helm release")
	s.await("the next step is safe", func() error {
		out, _ := r.try(s, r.blocks(s, "Encryption", "sh")[0])
		return holds(out, "wireguard is safe")
	})
	r.stillConnected(s)
	r.set(s, steps[1])
	r.follow(s, "Without a Helm release")
	r.awaitStatus(s, "well 1 wireguard wireguard")
	r.stillConnected(s)

	metrics, err := kubelab.Fetch(kubelab.HTTPClient(s.Control, nil, ""),
		"http://"+hostAndPort(s.node("node3").Addrs[0], 9763)+"/metrics")
	lab.Must(s.t, "fetching the metrics", err)
	lab.Must(s.t, "reading the metrics", holds(metrics, `podway_peers{path="wireguard"} 1`))
}

func (r *reader) upgrade(s *scene) {
	r.set(s, regexp.MustCompile(`".*"`).ReplaceAllString(r.blocks(s, "Roll it out", "yaml")[0], "next"))
	r.follow(s, "Without a Helm release")
	r.awaitStatus(s, "lab-next well")
	r.stillConnected(s)
}

// Without the values, Helm's fields conflict with kubectl's.
func (r *reader) failedTakeoverDeletesNothing(s *scene) {
	const objects = "kubectl get -f conf/podway.yaml -o custom-columns=:.kind,:.metadata.uid"
	before := r.run(s, objects)
	out, err := r.try(s, "helm install podway conf/chart -n kube-system --take-ownership")
	if err == nil || !strings.Contains(out, "conflict") {
		s.t.Fatalf("got %v, want a conflict:\n%s", err, out)
	}
	r.follow(s, "Delete the Helm release")
	if after := r.run(s, objects); after != before {
		s.t.Errorf("there were:\n%s\nand now there are:\n%s", before, after)
	}
}

func (r *reader) moveToHelm(s *scene) {
	before := s.daemon("node3").UID
	r.follow(s, "Change a setting")
	s.AwaitRollout()
	if s.daemon("node3").UID != before {
		s.t.Error("the daemon was restarted")
	}
	r.set(s, "logLevel: warn\n")
	r.follow(s, "Change a setting")
	lab.Must(s.t, "reading the daemon's flags",
		holds(strings.Join(s.daemon("node3").Spec.Containers[0].Args, " "), "--log-level=warn", "=wireguard"))
	r.awaitStatus(s, "lab-next well 1 wireguard")
	r.stillConnected(s)
}

func (r *reader) uninstall(s *scene) {
	s.leavesNothing(func() {
		lab.Must(s.t, "reading the list of pods",
			holds(r.follow(s, "See what would stop"), "default/client-node3", "kube-system/coredns", "4 running pods"))
		r.stillConnected(s)
		r.follow(s, "Take it off the nodes")
		if image := s.daemon("node3").Spec.InitContainers[0].Image; image != "podway:next" {
			s.t.Errorf("the uninstall ran in the image %s", image)
		}
		r.follow(s, "Delete the Helm release")
	})
}
