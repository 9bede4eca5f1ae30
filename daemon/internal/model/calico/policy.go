package calico

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/ips"
)

// Policy is a NetworkPolicy of Calico's own kind, or with no namespace a GlobalNetworkPolicy.
type Policy struct {
	Metadata Metadata
	Spec     struct {
		Tier                                                string
		Order                                               *float64
		Selector, NamespaceSelector, ServiceAccountSelector string
		Types                                               []string
		Ingress, Egress                                     []policyRule
		DoNotTrack, PreDNAT, ApplyOnForward                 bool
	}
	// fault is set if the spec cannot be read.
	fault error
}

// ParsePolicy reads the spec of either kind.
func ParsePolicy(metadata Metadata, spec []byte) Policy {
	p := Policy{Metadata: metadata}
	if spec != nil {
		p.fault = json.Unmarshal(spec, &p.Spec)
	}
	return p
}

// Title is the policy's kind and name.
func (p Policy) Title() string {
	if p.Metadata.Namespace == "" {
		return "GlobalNetworkPolicy " + p.Metadata.Name
	}
	return "NetworkPolicy " + p.Metadata.Namespace + "/" + p.Metadata.Name
}

// policyRule keeps its fields undecoded, so that any that Podway does not know is named.
type policyRule map[string]json.RawMessage

// IsOperators recognises the policies that the operator makes for Calico's own pods. Their tier does not suffice, since
// a tenant can put a policy there too.
func (p Policy) IsOperators() bool {
	if p.Spec.Tier != "allow-tigera" && p.Spec.Tier != "calico-system" {
		return false
	}
	switch p.Metadata.Namespace {
	case "calico-system", "calico-apiserver":
		return true
	case "kube-system", "openshift-dns":
		return p.Metadata.Name == p.Spec.Tier+".cluster-dns"
	}
	return p.Metadata.Namespace == "" && p.Metadata.Name == p.Spec.Tier+".node-local-dns"
}

// order is the policy's place in its tier. Calico puts Kubernetes' NetworkPolicies at 1000.
func (p Policy) order() float64 {
	if p.Spec.Order == nil {
		return math.Inf(1)
	}
	return *p.Spec.Order
}

const kubernetesOrder = 1000

type direction string

const ingress, egress direction = "Ingress", "Egress"

// directions follows Calico's defaults where the policy lists no types.
func (p Policy) directions() (all []direction) {
	unlisted := len(p.Spec.Types) == 0
	onlyEgress := len(p.Spec.Ingress) == 0 && len(p.Spec.Egress) > 0
	if slices.Contains(p.Spec.Types, string(ingress)) || unlisted && !onlyEgress {
		all = append(all, ingress)
	}
	if slices.Contains(p.Spec.Types, string(egress)) || unlisted && len(p.Spec.Egress) > 0 {
		all = append(all, egress)
	}
	return all
}

func (p Policy) rules(d direction) []policyRule {
	if d == ingress {
		return p.Spec.Ingress
	}
	return p.Spec.Egress
}

// match is a rule in terms that both of Kubernetes' kinds can be made from. With no pods and no nets it holds for all.
type match struct {
	action string
	pods   *podSelection
	nets   []string
	// protocol is empty for all. Each of ports is its first and its last number.
	protocol string
	ports    [][2]int
}

// entity is the source or the destination of a rule.
type entity struct {
	Selector, NamespaceSelector string
	Nets                        []string
	Ports                       []json.RawMessage
}

// only fails if an object has a key beside the known ones.
func only(fields map[string]json.RawMessage, known ...string) error {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains(known, key) {
			return fmt.Errorf("%.40s has no equal there", key)
		}
	}
	return nil
}

func (r policyRule) entity(key string, known ...string) (e entity, err error) {
	var fields map[string]json.RawMessage
	if r[key] == nil {
		return e, nil
	}
	if err := errors.Join(json.Unmarshal(r[key], &fields), json.Unmarshal(r[key], &e)); err != nil {
		return e, err
	}
	if err := only(fields, known...); err != nil {
		return e, fmt.Errorf("in its %s, %w", key, err)
	}
	return e, nil
}

// text returns a field that is a string or a number.
func text(field json.RawMessage) string { return strings.Trim(string(field), `"`) }

func (p Policy) parse(r policyRule, d direction) (m match, err error) {
	peerKeys := []string{"selector", "namespaceSelector", "nets"}
	sourceKeys, destinationKeys := peerKeys, []string{"ports"}
	if d == egress {
		sourceKeys, destinationKeys = nil, append(peerKeys, "ports")
	}
	peer, sourceErr := r.entity("source", sourceKeys...)
	destination, destinationErr := r.entity("destination", destinationKeys...)
	ruleErr := only(r, "action", "protocol", "source", "destination", "metadata")
	if err := cmp.Or(ruleErr, sourceErr, destinationErr); err != nil {
		return m, err
	}
	if d == egress {
		peer = destination
	}
	m = match{action: text(r["action"])}
	if m.action != "Allow" && m.action != "Deny" {
		return m, fmt.Errorf("the action %.20s has no equal", m.action)
	}
	protocols := map[string]string{
		"": "", "TCP": "TCP", "6": "TCP", "UDP": "UDP", "17": "UDP", "SCTP": "SCTP", "132": "SCTP",
	}
	protocol, known := protocols[strings.ToUpper(text(r["protocol"]))]
	if !known {
		return m, fmt.Errorf("the protocol %.20s has no equal", text(r["protocol"]))
	}
	if protocol == "" && len(destination.Ports) > 0 {
		return m, errors.New("it has ports, and no protocol")
	}
	for _, text := range peer.Nets {
		r, err := parseNet(text)
		if err != nil {
			return m, fmt.Errorf("%.60q is not a range of addresses", text)
		}
		m.nets = append(m.nets, r.String())
	}
	m.protocol = protocol
	m.ports, err = parsePorts(destination.Ports)
	if err != nil || peer.Selector == "" && peer.NamespaceSelector == "" {
		return m, err
	}
	if len(peer.Nets) > 0 {
		return m, errors.New("a selector together with nets has no equal")
	}
	pods, err := selectPods(peer.Selector, peer.NamespaceSelector)
	if peer.NamespaceSelector == "" && p.Metadata.Namespace != "" {
		pods = pods.within(p.Metadata.Namespace)
	}
	m.pods = &pods
	return m, err
}

// parseNet takes a single address too, as Calico does.
func parseNet(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return ips.Single(addr), nil
	}
	r, err := netip.ParsePrefix(text)
	return r.Masked(), err
}

func parsePorts(fields []json.RawMessage) (ports [][2]int, err error) {
	const lastPort = 65535
	if len(fields) == 0 {
		return [][2]int{{1, lastPort}}, nil
	}
	for _, field := range fields {
		from, to, _ := strings.Cut(text(field), ":")
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(cmp.Or(to, from))
		if firstErr != nil || lastErr != nil {
			return nil, fmt.Errorf("the named port %.40s is not translated", field)
		}
		if first < 1 || last < first || last > lastPort {
			return nil, fmt.Errorf("%.40s is not a port or a range of ports", field)
		}
		ports = append(ports, [2]int{first, last})
	}
	return ports, nil
}

// Translate says each policy in Kubernetes' kinds, in Calico's order. One that only allows, in one namespace, becomes
// a NetworkPolicy. Any other becomes a ClusterNetworkPolicy, in the tier Admin if Calico judged it before the
// NetworkPolicies, and else in Baseline.
func Translate(policies []Policy) (all []foreign.Translation) {
	policies = slices.Clone(policies)
	slices.SortFunc(policies, func(a, b Policy) int {
		return cmp.Or(cmp.Compare(a.order(), b.order()), cmp.Compare(a.Metadata.Name, b.Metadata.Name))
	})
	lastDeny := -1
	for place, p := range policies {
		if p.order() < kubernetesOrder && p.denies() {
			lastDeny = place
		}
	}
	for place, p := range policies {
		t := translator{Policy: p, place: place, precedesDeny: place < lastDeny, matches: map[direction][]match{}}
		t.Name, t.Objects, t.Unmatched = p.Title(), []json.RawMessage{}, []string{}
		t.translate()
		all = append(all, t.Translation)
	}
	return all
}

func (p Policy) denies() bool {
	return slices.ContainsFunc(slices.Concat(p.Spec.Ingress, p.Spec.Egress), func(r policyRule) bool {
		return text(r["action"]) == "Deny"
	})
}

type translator struct {
	Policy
	foreign.Translation
	// place counts the policies before this one. precedesDeny says that a later one denies in the tier Admin.
	place        int
	precedesDeny bool
	matches      map[direction][]match
}

func (t *translator) unmatched(format string, args ...any) {
	t.Unmatched = append(t.Unmatched, fmt.Sprintf(format, args...))
}

func (t *translator) translate() {
	subject, err := selectPods(t.Spec.Selector, t.Spec.NamespaceSelector)
	switch {
	case t.fault != nil:
		t.unmatched("the whole policy: it is malformed: %v", t.fault)
	case err != nil:
		t.unmatched("the whole policy: %v", err)
	case t.Spec.Tier != "" && t.Spec.Tier != "default":
		t.unmatched("the whole policy: the tier %.40s has no equal", t.Spec.Tier)
	case t.Spec.ServiceAccountSelector != "":
		t.unmatched("the whole policy: serviceAccountSelector has no equal")
	case t.Spec.DoNotTrack || t.Spec.PreDNAT || t.Spec.ApplyOnForward:
		t.unmatched("the whole policy: it is for host endpoints")
	}
	if len(t.Unmatched) > 0 {
		return
	}
	inNamespace := t.Metadata.Namespace != ""
	plain := inNamespace && !t.denies() && !t.precedesDeny && len(subject.Namespaces.MatchExpressions) == 0
	for _, d := range t.directions() {
		for i, rule := range t.rules(d) {
			m, err := t.parse(rule, d)
			if err == nil && !plain && d == ingress && len(m.nets) > 0 {
				err = errors.New("a ClusterNetworkPolicy cannot select sources by address")
			}
			if err != nil {
				t.unmatched("%s rule %d: %v", d, i+1, err)
				continue
			}
			t.matches[d] = append(t.matches[d], m)
		}
	}
	if plain {
		t.addNetworkPolicy(subject.Pods)
		return
	}
	if inNamespace {
		subject = subject.within(t.Metadata.Namespace)
	}
	t.addClusterPolicies(subject)
}
