package ctl

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/internal/lab"
)

// These faults let every probe pass.
func TestCheckFindsWhatNoProbeShows(t *testing.T) {
	t.Parallel()
	c := fileCluster(t, lab.IPv4)
	c.Start()
	c.settle()
	c.ctl("check", "--timeout", "20s").want(0, "Not tried on node1, node2, node3", "A real pod, DNS", "no API server")
	c.ctl("status", "--all").want(0, "NODE VERSION STATE PATHS ENCRYPTION PROBLEMS", "well 1 direct, 1 vxlan off -")

	foreign := write(t, filepath.Join(c.Nodes[1].ConfDir, "05-other.conflist"), `{"plugins": [{"type": "other"}]}`)
	c.names("ForeignCNIConfig on node2", "05-other.conflist")
	c.ctl("status", "--all").want(1, "ready, with problems", "off ForeignCNIConfig", "ForeignCNIConfig on node2")
	lab.Must(t, "removing the config", os.Remove(foreign))

	c.Nodes[0].Run("ip", "link", "set", "eth0", "mtu", "9000")
	c.names("MTUMismatch between node1 and node2", "MTU 9000 and its pods 8950", "MTU 1500 and its pods 1450",
		"--mtu 1450")
}

// createPod makes a pod on node3 as the kubelet would report it.
func (c *cluster) createPod(name, status string) {
	const pods = "/api/v1/namespaces/default/pods"
	c.API.Create(pods, fmt.Sprintf("{metadata: {name: %s}, spec: {nodeName: node3, terminationGracePeriodSeconds: 0, "+
		"containers: [{name: main, image: none}]}}", name))
	c.API.Patch(pods+"/"+name+"/status", `{"status": `+status+`}`)
}

// The Event is in the words of containerd 1.6. This scenario comes first, since a node that has
// had a pod stops looking.
func runtimesOtherFolderIsNamed(c *cluster) {
	const path = "/api/v1/namespaces/default/pods/stuck"
	c.createPod("stuck", `{"phase": "Pending"}`)
	body, err := c.API.Request(http.MethodGet, path, "", "")
	lab.Must(c.t, "reading the pod", err)
	var pod metav1.PartialObjectMetadata
	lab.Must(c.t, "decoding the pod", json.Unmarshal(body, &pod))
	c.API.Create("/api/v1/namespaces/default/events", fmt.Sprintf(`{metadata: {name: stuck}, type: Warning,
		involvedObject: {kind: Pod, namespace: default, name: stuck, uid: %q}, reason: FailedCreatePodSandBox,
		message: 'plugin type="loopback" failed (add): failed to find plugin "loopback" in path [/usr/lib/cni]'}`,
		pod.UID))
	c.API.WaitEvent("node3", "cni.binDir (--cni-bin-dir) to /usr/lib/cni")
	c.ctl("check", "--node", "node3").want(1, "RuntimeMissesPlugins on node3", "the runtime does not use Podway")
	c.API.Delete(path)
	c.soon([]string{"status", "--node", "node3"}, 0, "well")
}

func checkFindsAPodWithoutALease(c *cluster) {
	leased := c.Nodes[2].AddPod("default/leased")
	c.createPod("leased", fmt.Sprintf(`{"phase": "Running", "podIP": "%s"}`, leased.Addrs[0]))
	c.createPod("stray", `{"phase": "Running", "podIP": "10.88.0.7"}`)
	c.createPod("same-address", fmt.Sprintf(`{"phase": "Running", "podIP": "%s"}`, leased.Addrs[0]))
	c.createPod("ended", `{"phase": "Succeeded", "podIP": "10.88.0.8"}`)
	o := c.ctl("check", "--node", "node3", "--timeout", "2s").
		want(1, "PodWithoutLease on node3", "default/stray (10.88.0.7)", "default/same-address")
	if strings.Contains(o.out, "default/leased") || strings.Contains(o.out, "default/ended") {
		c.t.Errorf("it names a pod that is well: %s", o)
	}
	for _, name := range []string{"leased", "stray", "same-address", "ended"} {
		c.API.Delete("/api/v1/namespaces/default/pods/" + name)
	}
}

func reportHoldsTheNodeWhenItsPodDoesNotRun(c *cluster) {
	file := filepath.Join(c.t.TempDir(), "r.tar.gz")
	c.api("report", "--node", "node2", file).want(1, "Wrote", "CrashLoopBackOff", "/opt/cni/bin/podwayctl report")
	if node := unpack(c.t, read(c.t, file))["kubernetes-node.json"]; !strings.Contains(node, "10.244.2.0/24") {
		c.t.Errorf("the Node is %q", node)
	}
	c.api("status", "--all").want(1, "node2 - no answer", "No answer on node1, node2, node3")
}

func TestPreflightChecksThisMachine(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t, "host")
	h.Run("ip", "link", "add", "other", "up", "type", "vxlan", "id", "1", "dstport", "4789")
	run(t, h, "preflight", "--host").want(1, "UDP port 4789 problem in use", "UDP port 51871 ok free", "veth")
	run(t, h, "preflight", "--host-root", t.TempDir()).want(1, "Kernel problem", "--host-root")
	run(t, h, "version").want(0, "podwayctl ", "linux/")
	run(t, h, "uninstall", "--dry-run").want(2, "--dry-run needs --cluster", "nothing was removed")
}
