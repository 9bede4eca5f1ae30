package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/move/uninstall"
	"github.com/podway/podway/daemon/internal/feature/takeover/drivers"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
)

// giveBack is "uninstall --return-to".
func (o *uninstallOptions) giveBack(ctx context.Context, cmd *cobra.Command) error {
	network := drivers.Find(o.returnTo)
	if network == nil {
		return wrongCall("--return-to is %.40q, and can only be %s; nothing was removed", o.returnTo,
			strings.Join(drivers.Names(), " or "))
	}
	api, err := o.ownAPI()
	if err != nil {
		return fmt.Errorf("%w; peers learn of the return through the API server, so pass --kubeconfig", err)
	}
	name := cmp.Or(o.nodeName, os.Getenv(owned.Variable("node-name")))
	outcome, runErr := o.node.ReturnTo(ctx, network, api, name)
	showErr := show(cmd, o.output, outcome, func(p *page, u uninstall.Outcome) {
		for _, what := range u.Removed {
			p.line(plain, "removed %s", what)
		}
		if runErr != nil {
			return
		}
		if u.Returned.AwaitsPolicy {
			p.line(warning, "Half done. The pods stay under Podway's policy rules until %s's are in force: "+
				"start %s here now, and then run this again.", network.Title, network.Daemon)
			return
		}
		if u.Returned.KeptPlugins {
			p.line(plain, "Podway's plugins stay for the pods that it started. Once those are gone, "+
				"\"podwayctl uninstall\" removes them.")
		}
		p.line(good, "This node is %s's again, and was given %s. Start %s here now, unless it runs.",
			network.Title, count(u.Returned.Pods, "running pod"), network.Daemon)
	})
	return errors.Join(runErr, showErr)
}

// ownAPI finds the API server as podwayd does in a pod, and elsewhere as kubectl does.
func (o *uninstallOptions) ownAPI() (*kube.Client, error) {
	if o.access.Kubeconfig != "" || os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		api, err := o.access.API()
		return api.Client, err
	}
	config, err := kube.LoadConfig("", os.Getenv(owned.Variable("api-server")))
	if err != nil {
		return nil, err
	}
	return kube.NewClient(config)
}
