package attachment

import (
	"encoding/json"
	"os"
	"slices"

	"github.com/podway/podway/internal/kernel/rtnl"
)

// prepareFastPath gives a veth the qdisc that will hold the fast path's program.
// The veth must still be down, since a link drops packets while it gets a qdisc.
// Without the qdisc the daemon uses tcx, which only makes DEL slower.
func (a *adder) prepareFastPath(r *Record, veth *rtnl.Link) {
	conflist := a.Config.FastPathConflist
	if conflist != "" && r.Bandwidth.IsZero() && leavesIngressFree(conflist) {
		_ = a.host.AddClsact(veth)
	}
}

// leavesIngressFree is false for a chain with the plugin "bandwidth", which fails on a link that has a clsact qdisc.
func leavesIngressFree(conflist string) bool {
	data, err := os.ReadFile(conflist)
	if err != nil {
		return false
	}
	type plugin struct{ Type string }
	var list struct{ Plugins []plugin }
	err = json.Unmarshal(data, &list)
	return err == nil && !slices.Contains(list.Plugins, plugin{"bandwidth"})
}
