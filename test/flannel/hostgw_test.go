package flannel

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// This runtime keeps no cache, so the daemon has to find the pods by itself.
func hostGWWithLegacyIPTables(w *world) {
	w.config.Backend, w.config.Legacy, w.config.Networks = "host-gw", true, w.config.Networks[:1]
	nodes := w.flannelNodes(w.Near, w.Near)
	first, second := nodes[0], nodes[1]
	first.flannelPod(nil)
	mapped := first.flannelPod(lab.HostPort(8080))
	w.register(mapped, "", "[{containerPort: 7007, hostPort: 8080}]")
	first.flannelPod(nil)
	// Without a rule like kube-proxy's, the kernel stops tracking connections when flanneld v0.26 removes its own.
	second.nodePort(30001, second.flannelPod(nil))
	lab.Must(w.t, "losing the cache", os.RemoveAll(filepath.Join(first.flanneld.StateDir, "results")))
	stale := strings.Replace(first.Ranges[0].Addr().String(), ".0", "", 1) + ".5"
	w.write(filepath.Join(first.leaseDir(), stale), "long-gone")
	w.openEveryKind(first)

	first.takeOver()
	w.traffic.Check("the first node's move")
	first.waitState("has no bridge", lacks("cni0"))
	w.wantPort(first, 8080, true)
	leases := first.Run(testkit.Bin("podwayctl"), "leases", "--data-dir", first.DataDir)
	if strings.Contains(leases, "long-gone") ||
		!testkit.ContainsAll(leases, mapped.Name, "8080") {
		w.t.Errorf("the leases are wrong:\n%s", leases)
	}

	// portmap's rule stays in legacy iptables, and must not keep the port from the next pod.
	lab.Must(w.t, "DEL", mapped.Del())
	first.forget(mapped)
	w.wantPort(first, 8080, false)
	first.podwayPod(lab.HostPort(8080))
	w.wantPort(first, 8080, true)
	w.podsReachEachOther()

	second.takeOver()
	first.waitState("has nothing left in legacy iptables", lacks("FLANNEL", "CNI-"))
	testkit.WaitPromises(w.t, []*lab.Pod{first.pods[0], second.pods[0]})
	w.traffic.Check("the end of flannel")

	first.giveBack()
	w.traffic.Check("the first node's return")
	w.podsReachEachOther()
	w.wantPort(first, 8080, true)
}
