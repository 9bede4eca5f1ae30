package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/uninstall"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/internal/owned"
)

// toFlannel is "uninstall --return-to".
func (o *uninstallOptions) toFlannel(ctx context.Context, cmd *cobra.Command) error {
	if o.returnTo != "flannel" {
		return fmt.Errorf("--return-to is %.40q, and can only be flannel; nothing was removed", o.returnTo)
	}
	api, err := o.ownAPI()
	if err != nil {
		return fmt.Errorf("%w; peers learn of the return through the API server, so pass --kubeconfig", err)
	}
	name := cmp.Or(o.nodeName, os.Getenv(owned.Variable("node-name")))
	outcome, runErr := o.node.ReturnToFlannel(ctx, api, name)
	showErr := show(cmd, o.output, outcome, func(p *page, u uninstall.Outcome) {
		for _, what := range u.Removed {
			p.line(plain, "removed %s", what)
		}
		if runErr != nil {
			return
		}
		if u.Returned.KeptPlugins {
			p.line(plain, "Podway's plugins stay for the pods that it started. Once those are gone, "+
				"\"podwayctl uninstall\" removes them.")
		}
		p.line(good, "This node is flannel's again, and was given %s. Start flanneld here now.",
			count(u.Returned.Pods, "running pod"))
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
