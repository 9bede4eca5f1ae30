package calico

import (
	"encoding/json"
	"strings"
)

// manifest is a policy of either of Kubernetes' kinds. Each kind leaves the other's fields empty.
type manifest struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Metadata   Metadata `json:"metadata"`
	Spec       spec     `json:"spec"`
}

type spec struct {
	PodSelector *labelSelector `json:"podSelector,omitempty"`
	PolicyTypes []direction    `json:"policyTypes,omitempty"`
	Tier        string         `json:"tier,omitempty"`
	Priority    *int           `json:"priority,omitempty"`
	Subject     *peer          `json:"subject,omitempty"`
	Ingress     []renderedRule `json:"ingress,omitempty"`
	Egress      []renderedRule `json:"egress,omitempty"`
}

type renderedRule struct {
	Action    string                    `json:"action,omitempty"`
	From      []peer                    `json:"from,omitempty"`
	To        []peer                    `json:"to,omitempty"`
	Ports     []port                    `json:"ports,omitempty"`
	Protocols []map[string]protocolPort `json:"protocols,omitempty"`
}

type peer struct {
	*podSelection
	IPBlock  map[string]string `json:"ipBlock,omitempty"`
	Selected *podSelection     `json:"pods,omitempty"`
	Networks []string          `json:"networks,omitempty"`
}

type port struct {
	Protocol string `json:"protocol"`
	Port     int    `json:"port"`
	EndPort  int    `json:"endPort,omitempty"`
}

type protocolPort struct {
	DestinationPort struct {
		Number int            `json:"number,omitempty"`
		Range  map[string]int `json:"range,omitempty"`
	} `json:"destinationPort"`
}

func (s *spec) add(d direction, rule renderedRule, peers []peer) {
	if d == ingress {
		rule.From = peers
		s.Ingress = append(s.Ingress, rule)
	} else {
		rule.To = peers
		s.Egress = append(s.Egress, rule)
	}
}

// name drops the tier, with which Calico starts the name that it stores.
func (t *translator) name() string { return strings.TrimPrefix(t.Metadata.Name, "default.") }

func (t *translator) emit(m manifest) {
	data, _ := json.Marshal(m)
	t.Objects = append(t.Objects, data)
}

func (t *translator) addNetworkPolicy(pods labelSelector) {
	s := spec{PodSelector: &pods, PolicyTypes: t.directions()}
	for _, d := range t.directions() {
		for _, m := range t.matches[d] {
			var rule renderedRule
			var peers []peer
			if m.pods != nil {
				peers = append(peers, peer{podSelection: m.pods})
			}
			for _, cidr := range m.nets {
				peers = append(peers, peer{IPBlock: map[string]string{"cidr": cidr}})
			}
			for _, span := range m.ports {
				one := port{Protocol: m.protocol, Port: span[0]}
				if span[1] > span[0] {
					one.EndPort = span[1]
				}
				if m.protocol != "" {
					rule.Ports = append(rule.Ports, one)
				}
			}
			s.add(d, rule, peers)
		}
	}
	// The prefix keeps it from replacing a NetworkPolicy of the same name.
	metadata := Metadata{Name: "calico-" + t.name(), Namespace: t.Metadata.Namespace}
	t.emit(manifest{"networking.k8s.io/v1", "NetworkPolicy", metadata, s})
}

// The limits of a ClusterNetworkPolicy.
const lastPriority, mostRules = 1000, 25

// addClusterPolicies also adds one for what no rule allows, which Calico denies to every pod that a policy selects.
func (t *translator) addClusterPolicies(subject podSelection) {
	rules := spec{Tier: "Admin", Priority: new(min(t.place, lastPriority-1)), Subject: &peer{Selected: &subject}}
	rest := spec{Tier: "Baseline", Priority: new(lastPriority), Subject: rules.Subject}
	if t.order() >= kubernetesOrder {
		rules.Tier = "Baseline"
	}
	for _, d := range t.directions() {
		for _, m := range t.matches[d] {
			rules.add(d, clusterRule(m), clusterPeers(m, d))
		}
		rest.add(d, renderedRule{Action: "Deny"}, clusterPeers(match{}, d))
		if d == ingress {
			t.unmatched("Ingress from outside the cluster's pods: a ClusterNetworkPolicy cannot deny it, so give the " +
				"selected pods a NetworkPolicy")
		}
	}
	if rules.Tier == "Baseline" && len(rules.Ingress)+len(rules.Egress) > 0 {
		t.unmatched("its rules for a pod that a NetworkPolicy selects: the tier Baseline is not asked for such a pod")
	}
	if len(rules.Ingress) > mostRules || len(rules.Egress) > mostRules {
		t.unmatched("its length: a ClusterNetworkPolicy takes %d rules in each direction, so split it", mostRules)
	}
	const apiVersion, kind = "policy.networking.k8s.io/v1alpha2", "ClusterNetworkPolicy"
	name := strings.TrimPrefix(t.Metadata.Namespace+"."+t.name(), ".")
	if len(rules.Ingress)+len(rules.Egress) > 0 {
		t.emit(manifest{apiVersion, kind, Metadata{Name: name}, rules})
	}
	t.emit(manifest{apiVersion, kind, Metadata{Name: name + ".deny-rest"}, rest})
}

func clusterRule(m match) renderedRule {
	rule := renderedRule{Action: m.action}
	if m.action == "Allow" {
		rule.Action = "Accept"
	}
	for _, span := range m.ports {
		var p protocolPort
		if span[0] == span[1] {
			p.DestinationPort.Number = span[0]
		} else {
			p.DestinationPort.Range = map[string]int{"start": span[0], "end": span[1]}
		}
		if m.protocol != "" {
			rule.Protocols = append(rule.Protocols, map[string]protocolPort{strings.ToLower(m.protocol): p})
		}
	}
	return rule
}

func clusterPeers(m match, d direction) []peer {
	switch {
	case m.pods != nil:
		return []peer{{Selected: m.pods}}
	case len(m.nets) > 0:
		return []peer{{Networks: m.nets}}
	case d == ingress:
		return []peer{{Selected: &podSelection{}}}
	}
	return []peer{{Networks: []string{"0.0.0.0/0", "::/0"}}}
}
