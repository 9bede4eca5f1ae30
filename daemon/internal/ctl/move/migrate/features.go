package migrate

import (
	"context"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/model/plan"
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

// judgeMasquerade finds the pools whose pods the outside would see by another address after the move.
func (p *Plan) judgeMasquerade(pools []foreign.Pool) {
	for _, pool := range pools {
		wholeFamily := netip.PrefixFrom(pool.Range.Addr(), 0).Masked()
		switch masquerades := p.sets.masqueradesTo(wholeFamily); {
		case pool.Disabled && p.sets.masqueradesTo(pool.Range):
			p.note("%s masquerades nothing that goes to the disabled pool %s. If that range is outside the cluster, "+
				"add %s to the chart's masquerade.exceptCIDRs.", p.network.Title, pool.Name, pool.Range)
		case pool.Disabled:
		case masquerades && !pool.Masquerades:
			p.obstacle("the pods of pool %s leave the cluster with their own addresses, and Podway would masquerade "+
				"them; add %s to the chart's masquerade.exceptCIDRs, or turn on NAT for the pool",
				pool.Name, wholeFamily)
		case !masquerades && pool.Masquerades:
			p.obstacle("the pods of pool %s are masqueraded when they leave the cluster, and the chart's masquerade "+
				"values would end that; change those values, or turn off NAT for the pool", pool.Name)
		}
	}
}

// masqueradesTo reports whether Podway would masquerade what pods send to some address of a range outside the cluster.
func (s daemonSets) masqueradesTo(to netip.Prefix) bool {
	isException := func(text string) bool {
		exception, err := netip.ParsePrefix(text)
		return err == nil && plan.Within(to, []netip.Prefix{exception})
	}
	return s.flag("masquerade") != "false" && !slices.ContainsFunc(s.flagValues("no-masquerade-cidr"), isException)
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
