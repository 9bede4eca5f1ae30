package migrate

import (
	"context"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

// judgeFeatures names those of Podway's features that are on, and that the other network's nodes lack.
func (p *Plan) judgeFeatures() {
	title := p.network.Title
	if encryption := p.sets.flag("encryption"); encryption != "" && encryption != "off" {
		p.obstacle("%s's nodes cannot encrypt; set the chart's encryption.type to off while any node runs %[1]s", title)
	}
	if p.sets.flag("egress-cidr") != "" {
		p.note("A pod on a node that runs %s leaves the cluster with that node's address, even if its namespace has "+
			"an egress address.", title)
	}
	if p.sets.flag("load-balancer-cidr") != "" {
		p.note("A node that runs %s does not answer for Podway's LoadBalancer addresses.", title)
	}
}

// judgeProxies finds a node that would have no Services after its return. The other network's daemon could not even
// start there, since it reaches the API server through one.
func (c Cluster) judgeProxies(ctx context.Context, p *Plan, returning []node) {
	if p.sets.flag("service-proxy") != "true" || !p.installed() {
		return
	}
	for _, n := range returning {
		runs, err := c.runsKubeProxy(ctx, p.sets, n)
		if err != nil {
			p.obstacle("node %s cannot be examined: %v", n.Name, err)
		} else if !runs {
			p.obstacle("node %s runs no kube-proxy, and its Services would end with Podway's rules; start kube-proxy "+
				"on each node that is to return", n.Name)
			return
		}
	}
}

func (c Cluster) runsKubeProxy(ctx context.Context, sets daemonSets, n node) (bool, error) {
	client, err := c.dial(ctx, sets, n)
	if err != nil {
		return false, err
	}
	defer client.Close()
	return session.KubeProxyRuns.Call(ctx, client, n.InternalIPs)
}
