package explain

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/model/services"
	"github.com/podway/podway/daemon/internal/source/policywatch"
)

// mostAddresses is how many of a name's addresses are explained, in each family.
const mostAddresses = 4

// standIns take the place of a name's addresses if those are not known. They are reserved for documentation.
var standIns = []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}

// Lookup is how a domain name led to an address.
type Lookup struct {
	// Chain is the name that was given, and those that it is an alias of.
	Chain   []policy.Domain `json:"chain"`
	Address netip.Addr      `json:"address"`
}

// domainTargets follows a name as the source's lookup would.
func (w *world) domainTargets(ctx context.Context, q Question, from party) (targets []target, err error) {
	if w.api.Client == nil {
		return nil, errors.New("a cluster file has no cluster DNS to ask for a name; give an address")
	}
	all, err := w.allServices(ctx)
	if err != nil {
		return nil, err
	}
	chain := []policy.Domain{policy.NewDomain(q.To.Name)}
	for s := serviceNamed(all, chain[0]); s != nil; s = serviceNamed(all, chain[len(chain)-1]) {
		if s.Spec.Type != corev1.ServiceTypeExternalName {
			return w.backends(ctx, q, from, s, frontend{kind: services.AtClusterIP})
		}
		alias := policy.NewDomain(s.Spec.ExternalName)
		if slices.Contains(chain, alias) {
			return nil, fmt.Errorf("the ExternalName Services behind %s lead in a circle", chain[0])
		}
		chain = append(chain, alias)
	}

	chain, addrs, err := w.lookUp(ctx, from, all, chain)
	if err != nil {
		return nil, err
	}
	noDNS := w.deniedDNS(ctx, from, all)
	for _, addr := range addrs {
		to, err := w.holder(ctx, addr)
		if err != nil {
			return nil, err
		}
		some, err := w.targetsAt(ctx, q, from, to)
		if err != nil {
			return nil, err
		}
		for _, t := range some {
			t.lookup, t.uncertainties = &Lookup{chain, addr}, slices.Concat(t.uncertainties, noDNS)
			targets = append(targets, t)
		}
	}
	return targets, nil
}

// serviceNamed knows NAME.NAMESPACE, NAME.NAMESPACE.svc, and that with any cluster's domain.
func serviceNamed(all []corev1.Service, name policy.Domain) *corev1.Service {
	labels := strings.Split(string(name), ".")
	if len(labels) < 2 || len(labels) > 2 && labels[2] != "svc" {
		return nil
	}
	i := slices.IndexFunc(all, func(s corev1.Service) bool { return s.Name == labels[0] && s.Namespace == labels[1] })
	if i < 0 {
		return nil
	}
	return &all[i]
}

func clusterDNS(all []corev1.Service) (*corev1.Service, netip.Addr) {
	for i := range all {
		if addr, err := netip.ParseAddr(all[i].Spec.ClusterIP); err == nil && policywatch.IsClusterDNS(&all[i]) {
			return &all[i], addr
		}
	}
	return nil, netip.Addr{}
}

// lookUp has the source's node ask cluster DNS for the last name of a chain, and returns the longer chain.
func (w *world) lookUp(
	ctx context.Context, from party, all []corev1.Service, chain []policy.Domain,
) (_ []policy.Domain, addrs []netip.Addr, err error) {
	name := chain[len(chain)-1]
	resolution, err := w.ask(ctx, from, all, name)
	if err != nil {
		w.daemons.note("%s could not be looked up: %v. So only rules for names and for all addresses are judged "+
			"rightly, and %s and %s stand in for its addresses.", name, err, standIns[0], standIns[1])
		return chain, standIns, nil
	}
	if len(resolution.Addrs) == 0 {
		return nil, nil, fmt.Errorf("no pod has the name %s, and cluster DNS has no address for it", name)
	}
	for _, alias := range resolution.Chain {
		if !slices.Contains(chain, policy.Domain(alias)) {
			chain = append(chain, policy.Domain(alias))
		}
	}
	ofFamily := map[int]int{}
	for _, addr := range resolution.Addrs {
		ofFamily[addr.BitLen()]++
		if ofFamily[addr.BitLen()] <= mostAddresses {
			addrs = append(addrs, addr)
		}
	}
	if len(addrs) < len(resolution.Addrs) {
		w.daemons.note("%s has %d addresses, of which %d are explained.", name, len(resolution.Addrs), len(addrs))
	}
	return chain, addrs, nil
}

func (w *world) ask(
	ctx context.Context, from party, all []corev1.Service, name policy.Domain,
) (none session.Resolution, err error) {
	_, server := clusterDNS(all)
	if !server.IsValid() {
		return none, errors.New("kube-system has no Service for cluster DNS")
	}
	if from.node == "" {
		return none, errors.New("the source is outside the cluster")
	}
	n := w.daemons.of(ctx, from.node)
	if !n.entered {
		return none, n.err
	}
	query := session.Query{Server: netip.AddrPortFrom(server, 53), Name: string(name)}
	return session.Resolve.Call(ctx, n.session, query)
}

// deniedDNS says so if the policies keep the source from every endpoint of cluster DNS. It may use another server.
func (w *world) deniedDNS(ctx context.Context, from party, all []corev1.Service) []string {
	service, _ := clusterDNS(all)
	if service == nil || from.kind != Pod {
		return nil
	}
	query := Question{Protocol: corev1.ProtocolUDP, Port: 53}
	servers, _ := w.backends(ctx, query, from, service, frontend{kind: services.AtClusterIP})
	var denial []string
	for _, server := range servers {
		client := from.end(server.addrs[0].Is6()).Address
		flow := policy.Flow{Src: client, Dst: server.addrs[0], Protocol: policy.UDP, Port: server.port}
		verdict := policy.Explain(policy.Enforced(w.policies), policy.NewView(w.known, "", nil), flow)
		if client.IsValid() && verdict.Allowed() {
			return nil
		}
		for _, decision := range []policy.Decision{verdict.Ingress, verdict.Egress} {
			if client.IsValid() && !decision.Allowed() {
				denial = []string{"the pod may not be able to look the name up: its query to cluster DNS is " +
					decision.String()}
			}
		}
	}
	return denial
}
