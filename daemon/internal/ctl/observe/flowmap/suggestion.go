package flowmap

import (
	"fmt"
	"net/netip"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/podway/podway/daemon/internal/ctl/observe/suggest"
	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
)

// mostRules bounds a suggested policy. One that admits a scan would help nobody.
const mostRules = 500

// suggestion is the policies that admit some flows. It keeps one flow for each rule that they need, and writes the
// text anew only when a flow needs a new rule.
type suggestion struct {
	seen    map[need]bool
	flows   []status.Flow
	written string
	// needs spells out seen, so that the same suggestion in another time span is known.
	needs []byte
}

// need is what a policy can tell of a flow.
type need struct {
	from, to, protocol, policy string
	port                       uint16
	verdict                    status.Verdict
	via                        netip.Addr
}

// peerOf names an end as a policy would: a pod by its labels, and anything else by its address.
func peerOf(end status.FlowEnd) string {
	if end.Pod.Name != "" {
		return fmt.Sprint(end.Pod.Namespace, end.Labels)
	}
	return end.Address.String()
}

func (s *suggestion) add(flow status.Flow) {
	key := need{peerOf(flow.From), peerOf(flow.To), flow.Protocol, flow.Policy(), flow.Port, flow.Verdict, flow.Via}
	if s.seen[key] || len(s.flows) > mostRules {
		return
	}
	if s.seen == nil {
		s.seen = map[need]bool{}
	}
	s.seen[key] = true
	s.flows = append(s.flows, flow)
	s.written, s.needs = "", fmt.Appendln(s.needs, key, flow.To.Name)
}

// writtenTexts has the suggestions of earlier time spans. Writing them is most of the work of a large map.
type writtenTexts map[[2]string]string

// text is like suggestion.text. A nil writtenTexts keeps nothing.
func (w writtenTexts) text(s *suggestion, nodes []netip.Addr, workload string) string {
	if w == nil {
		return s.text(nodes, workload)
	}
	key := [2]string{workload, string(s.needs)}
	if w[key] == "" {
		w[key] = s.text(nodes, workload)
	}
	return w[key]
}

// text returns YAML for one workload, or for both ends of a line if workload is empty.
func (s *suggestion) text(nodes []netip.Addr, workload string) string {
	if s.written != "" || len(s.flows) == 0 {
		return s.written
	}
	if len(s.flows) > mostRules {
		return comment(`There are too many peers and ports. See "podwayctl flows --suggest".`)
	}
	policies, notes, purpose := s.policies(nodes, workload)
	var text strings.Builder
	if len(policies) > 0 {
		text.WriteString(comment(purpose))
	} else if len(notes) == 0 {
		text.WriteString(comment("This traffic needs no policy."))
	}
	for _, note := range notes {
		text.WriteString(comment(note))
	}
	if err := suggest.WriteYAML(&text, policies); err != nil {
		return comment(err.Error())
	}
	s.written = text.String()
	return s.written
}

func (s *suggestion) policies(nodes []netip.Addr, workload string) (
	policies []*networkingv1.NetworkPolicy, notes []string, purpose string,
) {
	if workload != "" {
		isOwn := func(end status.FlowEnd, _ policy.Direction) bool { return end.Group() == workload }
		policies, notes = suggest.ForFlows(s.flows, nodes, isOwn)
		return policies, notes, "This admits the traffic of this time span, but nothing that was denied."
	}
	// Only the end that has denied a line gets a policy. One for the other end would cut off its other lines.
	var drops []status.Drop
	for _, flow := range s.flows {
		if flow.Verdict == status.Denied || flow.Verdict == status.DryRun {
			drops = append(drops, flow.AsDrop())
		}
	}
	if len(drops) > 0 {
		policies, notes = suggest.Policies(drops, nodes)
		return policies, notes, "This admits what was denied on this line."
	}
	policies, notes = suggest.ForFlows(s.flows, nodes, nil)
	return policies, notes, "This admits only this line. Its pods need other policies for their other lines."
}

// comment keeps a text on one line, so that no name in it can add to the YAML.
func comment(text string) string { return "# " + strings.Join(strings.Fields(text), " ") + "\n" }
