// Package suggest makes NetworkPolicies that admit what was refused or seen. It touches nothing.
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
	"github.com/podway/podway/daemon/internal/model/workload"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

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
// nodes are the addresses of all nodes.
func Policies(drops []status.Drop, nodes []netip.Addr) (policies []*networkingv1.NetworkPolicy, notes []string) {
	drops = slices.Clone(drops)
	for i, drop := range drops {
		if len(drop.IsolatedBy) == 0 { // no policy refused it, so the pod was not known at that moment
			drops[i].To.Unknown = true
		}
	}
	return admit(drops, nodes, nil)
}

// admit makes the policies for connections that are described as drops, and adds to the notes.
func admit(drops []status.Drop, nodes []netip.Addr, notes []string) ([]*networkingv1.NetworkPolicy, []string) {
	var policies []*networkingv1.NetworkPolicy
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
		key := fmt.Sprintf("%q %q %t", own.Pod.Namespace, workload.Labels(own.Labels), egress)
		if drafts[key] == nil {
			drafts[key] = &draft{
				namespace: own.Pod.Namespace, labels: workload.Labels(own.Labels), egress: egress,
				peers: map[string]networkingv1.NetworkPolicyPeer{}, ports: map[string][]port{},
			}
		}
		peers := []status.DropEnd{other}
		if !egress && other.Pod.Name == "" {
			var note string
			peers, note = outsideClients(drop, nodes)
			notes = append(notes, note)
		}
		for _, peer := range peers {
			drafts[key].add(drop, peer)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(drafts)) {
		policies = append(policies, drafts[key].policy())
	}
	slices.Sort(notes)
	return policies, slices.Compact(notes)
}

// outsideClients returns whom to admit for a sender that is no pod, and says when that will not do.
// A client of a LoadBalancer address or a NodePort arrives with its own address on the pod's node, and
// through any other node with the address of that node.
func outsideClients(drop status.Drop, nodes []netip.Addr) (peers []status.DropEnd, note string) {
	const remedy = "If these are the clients of a LoadBalancer address or a NodePort, no list of addresses " +
		"outlives every failover: a client keeps its own address only when it enters by the pod's node. Give the " +
		"Service externalTrafficPolicy Local and admit the clients' ranges, or remove \"from\" to admit everyone."
	to := fmt.Sprintf("%s port %d of %s", drop.Protocol, drop.Port, drop.To)
	if !slices.Contains(nodes, drop.From.Address) {
		return []status.DropEnd{drop.From}, "Admitted single addresses outside the cluster to " + to + ". " + remedy
	}
	for _, addr := range nodes {
		if addr.Is4() == drop.From.Address.Is4() {
			peers = append(peers, status.DropEnd{Address: addr})
		}
	}
	return peers, "Admitted all of today's nodes to " + to + ", since one of them sent to it. " + remedy
}

// obstacle says why no narrow NetworkPolicy admits a drop, if so.
func obstacle(drop status.Drop, own, other status.DropEnd) string {
	switch {
	case drop.Isolated:
		return "podwayctl isolate has cut the pod off"
	case drop.DeniedBy != "":
		return "it is denied by " + drop.DeniedBy
	case own.Unknown || other.Unknown:
		return "the API did not show one of the pods"
	case drop.Port == 0:
		return "only a rule for all ports and protocols would admit it"
	case len(workload.Labels(own.Labels)) == 0 || other.Pod.Name != "" && len(workload.Labels(other.Labels)) == 0:
		return "one of the pods has no label that names its workload and outlives a release or a run"
	}
	return ""
}

func (d *draft) add(drop status.Drop, other status.DropEnd) {
	var peer networkingv1.NetworkPolicyPeer
	if other.Pod.Name == "" {
		peer.IPBlock = &networkingv1.IPBlock{CIDR: netip.PrefixFrom(other.Address, other.Address.BitLen()).String()}
	} else {
		peer.PodSelector = &metav1.LabelSelector{MatchLabels: workload.Labels(other.Labels)}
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
