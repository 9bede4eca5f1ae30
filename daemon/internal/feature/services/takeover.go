package services

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/kernel/xtables"
	model "github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kubeproxy"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/kernel/nft"
)

const (
	// kube-proxy sends no event when it starts or ends.
	lookWhileItRuns, lookOtherwise = time.Second, 5 * time.Second
)

// entryChains are, by iptables table, the chains through which kube-proxy's rules catch packets.
// Its other chains are harmless without them, and some serve other programs.
var entryChains = map[string][]string{
	"nat":    {"KUBE-SERVICES"},
	"filter": {"KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES", "KUBE-PROXY-FIREWALL"},
}

// takeOver is the part that says when kube-proxy runs too, and empties its rules once it has gone.
type takeOver struct {
	self *wake.Value[model.Node]
	runs atomic.Bool
	// cleared holds until kube-proxy is seen again. Rules that come meanwhile are those of one that cannot be seen.
	cleared bool
}

func (t *takeOver) Sync(ctx context.Context, _ bool) (result reconcile.Result, err error) {
	// The rules are found first: a kube-proxy that starts opens its ports before it writes.
	var rules []leftover
	if !t.cleared && !t.runs.Load() {
		rules, err = findKubeProxyRules()
	}
	runs := kubeproxy.Runs(ctx, t.self.Get().Addrs)
	ran := t.runs.Swap(runs)
	result.Planned, result.Again = true, lookWhileItRuns
	if runs {
		t.cleared = false
		result.Problems = append(result.Problems, problem.New(TwoProxies, "kube-proxy runs beside Podway's Service "+
			"proxy, which now answers for the Services. To finish the switch, wait until Podway is ready on all "+
			"nodes, then run \"kubectl -n kube-system delete daemonset kube-proxy\", or start k3s with "+
			"--disable-kube-proxy. NodePorts then no longer answer on 127.0.0.1: give what uses one there, such as a "+
			"local registry, the node's address"))
		return result, nil
	}
	if ran || err != nil {
		return result, err
	}
	for _, rule := range rules {
		if err := rule.remove(); err != nil {
			return result, fmt.Errorf("emptying %s, which kube-proxy left: %w", rule.name, err)
		}
		slog.Info("emptied what kube-proxy left", "what", rule.name)
		result.Note(true, rule.name)
	}
	t.cleared, result.Again = true, lookOtherwise
	return result, nil
}

// leftover is something of kube-proxy's that catches packets.
type leftover struct {
	name   string
	remove func() error
	// serves is the family whose Services it translates, if any.
	serves nft.Family
}

// kubeProxyServes reports whether kube-proxy has rules for each family. It writes them one family at a time.
func kubeProxyServes(families []nft.Family) bool {
	rules, _ := findKubeProxyRules()
	for _, f := range families {
		if !slices.ContainsFunc(rules, func(rule leftover) bool { return rule.serves == f }) {
			return false
		}
	}
	return true
}

func findKubeProxyRules() (found []leftover, err error) {
	reader, err := nft.OpenReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for family, name := range map[uint8]string{unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6"} {
		own := nft.TableID{Family: family, Name: "kube-proxy"}
		table, err := reader.Table(own)
		if err != nil {
			return nil, err
		}
		if table != nil {
			remove := func() error { return nft.DeleteTable(own) }
			found = append(found, leftover{"table " + name + " kube-proxy", remove, nft.Family(family)})
		}
		for table, chains := range entryChains {
			some, err := findChains(reader, nft.TableID{Family: family, Name: table}, name+"tables", chains)
			if err != nil {
				return nil, err
			}
			found = append(found, some...)
		}
	}
	return append(found, findIPVS()...), nil
}

// findChains looks in both back ends of iptables.
func findChains(reader *nft.Reader, table nft.TableID, program string, chains []string) (found []leftover, err error) {
	var serves nft.Family
	if table.Name == "nat" {
		serves = nft.Family(table.Family)
	}
	for _, chain := range chains {
		name := fmt.Sprintf("chain %s of table %s in %s", chain, table.Name, program)
		rules, err := reader.Rules(table, chain)
		if err != nil {
			return nil, err
		}
		if len(rules) > 0 {
			found = append(found, leftover{name + "-nft", func() error { return nft.FlushChain(table, chain) }, serves})
		}
		legacy, err := xtables.Read(nft.Family(table.Family), table.Name)
		if err != nil {
			return nil, err
		}
		if legacy != nil && legacy.HasRules(chain) {
			flush := func() error { return xtables.Flush(nft.Family(table.Family), table.Name, chain) }
			found = append(found, leftover{name + "-legacy", flush, serves})
		}
	}
	return found, nil
}
