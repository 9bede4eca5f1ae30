package flannel

import (
	"fmt"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// Felix removes the route of a pod that it has not heard of yet, at once if the address is borrowed. It is stopped
// before it has written its own, for one pod in one family and for another in both.
func calicosUnroutedPods(w *world) {
	w.useCalico("calico")
	w.addPools()
	n := w.addNode(w.Near)
	block := lab.Prefixes("10.244.200.0/24", "fd00:10:244:c8::/64")
	n.registerCalico(at(block, 0))
	n.startFelix()
	half, whole := n.calicoPod("", at(block, 1)), n.calicoPod("", at(block, 2))
	w.startController()
	n.stopFelix()
	n.Sh(fmt.Sprintf("ip route flush %s; ip route flush %s; ip -6 route flush %s",
		half.Addrs[0], whole.Addrs[0], whole.Addrs[1]))
	n.takeOver()
	w.podsReachEachOther()
	testkit.WaitWell(w.t, n.Node)
}

func canalsUnroutedPod(w *world) {
	w.useCalico("canal")
	w.config.Networks = w.config.Networks[:1]
	n := w.addNode(w.Near)
	n.registerCalico(nil)
	n.startFlannel()
	n.startFelix()
	pod := n.calicoPod("", at(n.Ranges, 2))
	n.stopFelix()
	n.Sh(fmt.Sprint("ip route flush ", pod.Addrs[0]))
	n.takeOver()
	w.podsReachEachOther()
	testkit.WaitWell(w.t, n.Node)
}
