// Package suggest makes NetworkPolicies that admit what was refused. It touches nothing.
package suggest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

// instanceLabels are set by controllers, and differ between a workload's pods or its revisions.
var instanceLabels = []string{
	"pod-template-hash", "controller-revision-hash", "pod-template-generation", "statefulset.kubernetes.io/pod-name",
	"apps.kubernetes.io/pod-index", "controller-uid", "batch.kubernetes.io/controller-uid",
	"batch.kubernetes.io/job-completion-index", "topology.kubernetes.io/zone", "topology.kubernetes.io/region",
}

func workloadLabels(end status.DropEnd) map[string]string {
	labels := maps.Clone(end.Labels)
	for _, key := range instanceLabels {
		delete(labels, key)
	}
	return labels
}

type port struct {
	protocol string
	number   uint16
}

// draft is the policy for one workload and direction.
type draft struct {
	namespace string
	labels    map[string]string
	egress    bool
	// enforced says that one of its drops was real.
	enforced bool
	// peers and ports are by the peer's text.
	peers map[string]networkingv1.NetworkPolicyPeer
	ports map[string][]port
}

// Policies returns a policy for each workload and direction that refused something, and says what none admits.
func Policies(drops []status.Drop) (policies []*networkingv1.NetworkPolicy, notes []string) {
	drafts := map[string]*draft{}
	for _, drop := range drops {
		egress := drop.Direction == policy.Egress.String()
		own, other := drop.To, drop.From
		if egress {
			own, other = other, own
		}
		if why := obstacle(drop, own, other); why != "" {
			notes = append(notes, fmt.Sprintf("Left out %s from %s to %s: %s.", drop.Protocol, drop.From, drop.To, why))
			continue
		}
		key := fmt.Sprintf("%q %q %t", own.Pod.Namespace, workloadLabels(own), egress)
		if drafts[key] == nil {
			drafts[key] = &draft{
				namespace: own.Pod.Namespace, labels: workloadLabels(own), egress: egress,
				peers: map[string]networkingv1.NetworkPolicyPeer{}, ports: map[string][]port{},
			}
		}
		drafts[key].add(drop, other)
	}
	for _, key := range slices.Sorted(maps.Keys(drafts)) {
		policies = append(policies, drafts[key].policy())
	}
	slices.Sort(notes)
	return policies, slices.Compact(notes)
}

// obstacle says why no narrow NetworkPolicy admits a drop, if so.
func obstacle(drop status.Drop, own, other status.DropEnd) string {
	switch {
	case drop.DeniedBy != "":
		return "it is denied by " + drop.DeniedBy
	case own.Unknown || other.Unknown || len(drop.IsolatedBy) == 0:
		return "the API did not show one of the pods"
	case drop.Port == 0:
		return "only a rule for all ports and protocols would admit it"
	case len(workloadLabels(own)) == 0 || other.Pod.Name != "" && len(workloadLabels(other)) == 0:
		return "one of the pods has no label to select it by"
	}
	return ""
}

func (d *draft) add(drop status.Drop, other status.DropEnd) {
	var peer networkingv1.NetworkPolicyPeer
	if other.Pod.Name == "" {
		peer.IPBlock = &networkingv1.IPBlock{CIDR: netip.PrefixFrom(other.Address, other.Address.BitLen()).String()}
	} else {
		peer.PodSelector = &metav1.LabelSelector{MatchLabels: workloadLabels(other)}
	}
	if other.Pod.Name != "" && other.Pod.Namespace != d.namespace {
		peer.NamespaceSelector = &metav1.LabelSelector{
			MatchLabels: map[string]string{corev1.LabelMetadataName: other.Pod.Namespace},
		}
	}
	key := peer.String()
	d.peers[key] = peer
	d.ports[key] = append(d.ports[key], port{drop.Protocol, drop.Port})
	d.enforced = d.enforced || !drop.DryRun
}

// rules has one rule for all the peers that need the same ports.
func (d *draft) rules() (rules []networkingv1.NetworkPolicyIngressRule) {
	byPorts := map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(d.peers)) {
		ports := slices.Compact(slices.SortedFunc(slices.Values(d.ports[key]), func(a, b port) int {
			return cmp.Or(cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.number, b.number))
		}))
		i, exists := byPorts[fmt.Sprint(ports)]
		if !exists {
			i = len(rules)
			byPorts[fmt.Sprint(ports)] = i
			rules = append(rules, networkingv1.NetworkPolicyIngressRule{Ports: policyPorts(ports)})
		}
		rules[i].From = append(rules[i].From, d.peers[key])
	}
	return rules
}

func policyPorts(ports []port) (list []networkingv1.NetworkPolicyPort) {
	for _, p := range ports {
		list = append(list, networkingv1.NetworkPolicyPort{
			Protocol: new(corev1.Protocol(p.protocol)), Port: new(intstr.FromInt32(int32(p.number))),
		})
	}
	return list
}

func (d *draft) policy() *networkingv1.NetworkPolicy {
	np := &networkingv1.NetworkPolicy{
		TypeMeta: metav1.TypeMeta{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"},
	}
	np.Spec.PodSelector.MatchLabels = d.labels
	direction := policy.Ingress
	if d.egress {
		direction, np.Spec.PolicyTypes = policy.Egress, []networkingv1.PolicyType{networkingv1.PolicyTypeEgress}
		for _, rule := range d.rules() {
			np.Spec.Egress = append(np.Spec.Egress, networkingv1.NetworkPolicyEgressRule{
				To: rule.From, Ports: rule.Ports,
			})
		}
	} else {
		np.Spec.Ingress, np.Spec.PolicyTypes = d.rules(), []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
	}
	// The name follows from the rules, so that a later suggestion does not replace this one.
	sum := sha256.Sum256([]byte(np.Spec.String()))
	np.Namespace, np.Name = d.namespace, fmt.Sprintf("allow-%s-%x", direction, sum[:4])
	if !d.enforced { // or applying it would isolate pods that are open so far
		np.Annotations = map[string]string{owned.DryRunAnnotation: "true"}
	}
	return np
}

// WriteYAML writes the policies as "kubectl apply" takes them.
func WriteYAML(out io.Writer, policies []*networkingv1.NetworkPolicy) error {
	for _, np := range policies {
		text, err := yaml.Marshal(np)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(out, "---\n%s", text); err != nil {
			return err
		}
	}
	return nil
}
