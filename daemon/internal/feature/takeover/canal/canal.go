// Package canal describes Canal to the takeover, also RKE2's. It is Calico's plugin and policy, with host-local's
// addresses and flannel between the nodes.
package canal

import (
	"context"
	"strings"

	"github.com/podway/podway/daemon/internal/feature/takeover/calico"
	"github.com/podway/podway/daemon/internal/feature/takeover/flannel"
	objects "github.com/podway/podway/daemon/internal/model/calico"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
)

// Driver is Canal.
var Driver = describe()

func describe() *foreign.Driver {
	d := &foreign.Driver{
		Name: "canal", Title: "Canal", Daemon: "canal",
		IsDaemonSet: func(name string) bool { return strings.Contains(name, "canal") },
		Review:      objects.ReviewPolicy, Health: calico.Driver.Health,
		Peering: flannel.Driver.Peering, Pods: calico.Driver.Pods, Rules: flannel.Driver.Rules,
	}
	d.ReadSettings = readSettings
	d.Layout = calico.Layout
	d.Layout.SubnetFile = flannel.Driver.Layout.SubnetFile
	d.ParseConflist = calico.ConflistParser("host-local", d.Layout)
	d.ParseSubnet, d.FormatSubnet = flannel.Driver.ParseSubnet, flannel.Driver.FormatSubnet
	d.Policy, d.Enforcing = calico.Driver.Policy, calico.Driver.Enforcing
	return d
}

func readSettings(ctx context.Context, get foreign.Getter) cluster.ForeignSettings {
	return flannel.ReadConfigMap(ctx, get,
		"kube-system/configmaps/canal-config", "kube-system/configmaps/rke2-canal-config")
}
