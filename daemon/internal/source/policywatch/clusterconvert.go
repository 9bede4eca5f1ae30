package policywatch

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/network-policy-api/apis/v1alpha2"

	"github.com/podway/podway/daemon/internal/model/policy"
)

var errUnknownField = errors.New("it has only fields that this release does not know")

var actions = map[v1alpha2.ClusterNetworkPolicyRuleAction]policy.Action{
	v1alpha2.ClusterNetworkPolicyRuleActionAccept: policy.Accept,
	v1alpha2.ClusterNetworkPolicyRuleActionDeny:   policy.Deny,
	v1alpha2.ClusterNetworkPolicyRuleActionPass:   policy.Pass,
}

// ClusterPolicy converts a ClusterNetworkPolicy. A rule that it cannot read fails
// closed as the API says: an Accept matches nothing, and any other denies everything.
func ClusterPolicy(object *v1alpha2.ClusterNetworkPolicy) *policy.Policy {
	spec := &object.Spec
	p := &policy.Policy{
		Ref: policy.Ref{Name: object.Name}, Tier: policy.Tier(spec.Tier), Priority: spec.Priority,
		DryRun: isDryRun(object), Misspelt: misspeltDryRun(object),
	}
	for _, r := range spec.Ingress {
		var peers []v1alpha2.ClusterNetworkPolicyEgressPeer
		for _, from := range r.From {
			peers = append(peers, v1alpha2.ClusterNetworkPolicyEgressPeer{Namespaces: from.Namespaces, Pods: from.Pods})
		}
		addRule(p, policy.Ingress, v1alpha2.ClusterNetworkPolicyEgressRule{
			Name: r.Name, Action: r.Action, To: peers, Protocols: r.Protocols,
		})
	}
	for _, r := range spec.Egress {
		addRule(p, policy.Egress, r)
	}
	if p.Tier != policy.Admin && p.Tier != policy.Baseline {
		p.Tier = policy.Admin
		keepOnlyDenials(p, fmt.Sprintf("spec.tier %.40q is unknown, so it counts as Admin and only denies", spec.Tier))
	}
	subject, err := podsPeer(spec.Subject.Namespaces, spec.Subject.Pods)
	if err != nil {
		keepOnlyDenials(p, fmt.Sprintf("spec.subject selects every pod, and the rules only deny, since %v", err))
		return p
	}
	p.Namespaces, p.Pods = subject.Namespaces, subject.Pods
	return p
}

// keepOnlyDenials is for a policy that may apply where it was not meant to.
func keepOnlyDenials(p *policy.Policy, fault string) {
	p.Faults = append(p.Faults, fault)
	for _, rules := range p.Rules {
		for i := range rules {
			if rules[i].Action == policy.Accept {
				rules[i] = policy.Rule{Name: rules[i].Name}
			} else {
				rules[i].Action = policy.Deny
			}
		}
	}
}

// addRule takes an ingress rule in the shape of an egress rule, which has all its fields.
func addRule(p *policy.Policy, d policy.Direction, object v1alpha2.ClusterNetworkPolicyEgressRule) {
	r, err := clusterRule(object)
	if err != nil {
		r = policy.Rule{Name: object.Name}
		effect := "accepts nothing"
		if object.Action != v1alpha2.ClusterNetworkPolicyRuleActionAccept {
			r.Action, r.AnyPeer, r.AnyPort, effect = policy.Deny, true, true, "denies everything"
		}
		p.Faults = append(p.Faults, fmt.Sprintf("spec.%s[%d] %s, since %v", d, len(p.Rules[d]), effect, err))
	}
	p.Rules[d] = append(p.Rules[d], r)
}

func clusterRule(object v1alpha2.ClusterNetworkPolicyEgressRule) (policy.Rule, error) {
	action, known := actions[object.Action]
	r := policy.Rule{Name: object.Name, Action: action, AnyPort: len(object.Protocols) == 0}
	if !known {
		return r, fmt.Errorf("the action %.40q is unknown", object.Action)
	}
	if len(object.To) == 0 {
		return r, errors.New("it has no peer")
	}
	for i, peer := range object.To {
		if err := addPeer(&r, peer); err != nil {
			return r, fmt.Errorf("peer %d cannot be used: %w", i, err)
		}
	}
	for i, protocol := range object.Protocols {
		if err := addProtocol(&r, protocol); err != nil {
			return r, fmt.Errorf("protocol %d cannot be used: %w", i, err)
		}
	}
	return r, nil
}

func addPeer(r *policy.Rule, peer v1alpha2.ClusterNetworkPolicyEgressPeer) error {
	switch {
	case len(peer.DomainNames) > 0:
		if r.Action != policy.Accept {
			return errors.New("domainNames are only for Accept")
		}
		for _, name := range peer.DomainNames {
			domain := policy.NewDomain(string(name))
			if domain == "" || domain == "*" {
				return fmt.Errorf("%q is no domain", name)
			}
			r.Domains = append(r.Domains, domain)
		}
		return nil
	case len(peer.Networks) > 0:
		for _, text := range peer.Networks {
			cidr, ok := prefix(string(text))
			if !ok {
				return fmt.Errorf("%.60q is no CIDR", text)
			}
			r.Blocks = append(r.Blocks, policy.Block{CIDR: cidr})
		}
		return nil
	case peer.Nodes != nil:
		r.Nodes = append(r.Nodes, selector(peer.Nodes))
		return checkOperators(selector(peer.Nodes))
	}
	pods, err := podsPeer(peer.Namespaces, peer.Pods)
	if len(pods.Namespaces) == 0 {
		pods.Namespaces = policy.KnownNamespaces
	}
	r.Peers = append(r.Peers, pods)
	return err
}

func podsPeer(namespaces *metav1.LabelSelector, pods *v1alpha2.NamespacedPod) (peer policy.Peer, err error) {
	switch {
	case namespaces != nil:
		peer.Namespaces = selector(namespaces)
	case pods != nil:
		peer.Namespaces, peer.Pods = selector(&pods.NamespaceSelector), selector(&pods.PodSelector)
	default:
		return peer, errUnknownField
	}
	return peer, checkOperators(slices.Concat(peer.Namespaces, peer.Pods))
}

// checkOperators does what the API server does only for built-in kinds.
func checkOperators(s policy.Selector) error {
	for _, r := range s {
		takesValues := r.Operator == policy.In || r.Operator == policy.NotIn
		if !takesValues && r.Operator != policy.Exists && r.Operator != policy.DoesNotExist {
			return fmt.Errorf("the operator %.40q is unknown", r.Operator)
		}
		if takesValues != (len(r.Values) > 0) {
			return fmt.Errorf("the operator %s cannot have %d values", r.Operator, len(r.Values))
		}
	}
	return nil
}

func addProtocol(r *policy.Rule, object v1alpha2.ClusterNetworkPolicyProtocol) error {
	switch {
	case object.TCP != nil:
		return addPort(r, policy.TCP, object.TCP.DestinationPort)
	case object.UDP != nil:
		return addPort(r, policy.UDP, object.UDP.DestinationPort)
	case object.SCTP != nil:
		return addPort(r, policy.SCTP, object.SCTP.DestinationPort)
	case object.DestinationNamedPort == "":
		return errUnknownField
	}
	// The name alone is given, and the pod says which protocol it has.
	for _, protocol := range []policy.Protocol{policy.TCP, policy.UDP, policy.SCTP} {
		r.NamedPorts = append(r.NamedPorts, policy.PortName{Protocol: protocol, Name: object.DestinationNamedPort})
	}
	return nil
}

func addPort(r *policy.Rule, protocol policy.Protocol, port *v1alpha2.Port) error {
	if port == nil || *port == (v1alpha2.Port{}) {
		return errUnknownField
	}
	first, last := port.Number, port.Number
	if port.Range != nil {
		first, last = port.Range.Start, port.Range.End
	}
	if first < 1 || last < first || last > 65535 {
		return fmt.Errorf("%d to %d is no range of ports", first, last)
	}
	r.Ports = append(r.Ports, policy.PortRange{Protocol: protocol, First: uint16(first), Last: uint16(last)})
	return nil
}
