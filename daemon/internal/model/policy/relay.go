package policy

// A connection is relayed if it comes from another node and this one translates it.
// An example is one to a NodePort that a hand-written EndpointSlice names. The
// client's node has then judged another destination, and the backend's node will see
// this node as the client. So this node drops whatever a cluster policy's Deny could
// mean. It knows neither the client's DNS answers nor its NetworkPolicies, so no
// Accept counts.

// Denial is one step of a cluster policy's Deny, as a node that relays reads it.
type Denial struct {
	Policy    string
	Direction Direction
	// From is the set of pods that are denied. A client that may be any pod counts as one of them.
	From ID
	// To matches the destination and its port, as an egress step does.
	To Step
}

// addDenials adds a rule of a cluster policy, if it is a Deny.
func (p *Program) addDenials(policy *Policy, d Direction, rule Rule) {
	if rule.Action != Deny {
		return
	}
	subject := p.addPeer(Peer{Namespaces: policy.Namespaces, Pods: policy.Pods})
	add := func(from ID, to Step) { p.Denials = append(p.Denials, Denial{policy.Name, d, from, to}) }
	unknownDestination := p.unknownPodStep(rule.forUnknownPods(Egress), Egress)
	if d == Egress {
		for _, step := range p.steps(rule, Egress) {
			add(subject, step)
		}
		if len(rule.Peers) > 0 {
			add(subject, unknownDestination)
		}
		return
	}
	for _, step := range p.steps(rule, Egress) { // for Egress, port names are looked up on all pods
		from := step.Peers
		if from == "" {
			from = p.addPeer(knownPods)
		}
		add(from, Step{Peers: subject, Ports: step.Ports})
		add(from, unknownDestination)
	}
}

// KnownPods is the set of all pods whose labels are known.
func KnownPods() ID { return knownPods.id() }

func (p *Program) fillDenials(e *Elements, base base) {
	if len(p.Denials) == 0 {
		return
	}
	e.Denials = p.Denials
	p.fillStep(e, base, Egress, Step{Peers: KnownPods(), UnknownPods: true})
	for _, denial := range p.Denials {
		p.fillStep(e, base, Egress, Step{Peers: denial.From})
		p.fillStep(e, base, Egress, denial.To)
	}
}
