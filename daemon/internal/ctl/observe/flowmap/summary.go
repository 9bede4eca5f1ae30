package flowmap

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/report/status"
)

const (
	// mostOutside bounds the outside ends of one direction. It holds once for allowed flows and once for the others,
	// so that a crowd of clients does not hide the one address that was denied.
	mostOutside = 30
	mostMembers = 50
	mostPorts   = 20
	mostNotes   = 100
)

// The groups that are no namespace. Clients and servers outside are apart, so that traffic runs from left to right.
const (
	groupNodes   = "Nodes"
	groupClients = "Outside clients"
	groupServers = "Outside"
	groupUnknown = "Unknown pods"
)

// summary adds flows up by their two ends.
type summary struct {
	nodes   []netip.Addr
	ends    map[string]*endSum
	links   map[[2]string]*linkSum
	outside map[outsideShare]int
	notes   []string
	failure string
	texts   writtenTexts
}

type outsideShare struct {
	group   string
	allowed bool
}

type endSum struct {
	End
	members map[string]bool
	policy  suggestion
}

type linkSum struct {
	status.Counts
	ports  map[portKey]status.Counts
	notDNS bool
	policy suggestion
}

func newSummary(nodes []netip.Addr) *summary {
	return &summary{
		nodes: nodes, ends: map[string]*endSum{}, links: map[[2]string]*linkSum{}, outside: map[outsideShare]int{},
		notes: []string{},
	}
}

func (s *summary) add(answer status.FlowAnswer) {
	for _, note := range answer.Notes {
		s.note(note)
	}
	// The busiest come first, so that they are the outside ends that get a card of their own.
	busiest := func(a, b status.Flow) int { return cmp.Compare(b.Bytes(), a.Bytes()) }
	for _, flow := range slices.SortedStableFunc(slices.Values(answer.Flows), busiest) {
		s.addFlow(flow)
	}
}

func (s *summary) note(text string) {
	if slices.Contains(s.notes, text) {
		return
	}
	s.notes = append(s.notes, text)
	if len(s.notes) > mostNotes {
		s.notes = s.notes[1:]
	}
}

// fail records that the source has ended with an error.
func (s *summary) fail(err error) {
	if len(s.links) == 0 {
		s.failure = err.Error()
		return
	}
	for line := range strings.Lines(err.Error()) {
		s.note(strings.TrimSpace(line))
	}
}

func (s *summary) addFlow(flow status.Flow) {
	allowed := flow.Verdict == status.Allowed
	from := s.end(flow.From, outsideShare{groupClients, allowed})
	to := s.end(flow.To, outsideShare{groupServers, allowed})
	link := s.links[[2]string{from.ID, to.ID}]
	if link == nil {
		link = &linkSum{ports: map[portKey]status.Counts{}}
		s.links[[2]string{from.ID, to.ID}] = link
	}
	link.Add(flow.Counts)
	link.notDNS = link.notDNS || flow.Port != 53 || !allowed

	key := portKey{Port: flow.Protocol, Service: flow.Service, Verdict: flow.Verdict, Policy: flow.Policy()}
	if flow.Port != 0 {
		key.Port = fmt.Sprint(flow.Port, "/", flow.Protocol)
	}
	counts := link.ports[key]
	counts.Add(flow.Counts)
	link.ports[key] = counts

	link.policy.add(flow)
	if flow.Verdict != status.Denied { // a workload's policy must not open what another has closed
		from.policy.add(flow)
		to.policy.add(flow)
	}
}

// end returns the sum that a flow's end belongs to. share has the group for an outside end.
func (s *summary) end(of status.FlowEnd, share outsideShare) *endSum {
	end, member := End{Kind: Outside, Group: share.group, Name: of.Group()}, of.Address.String()
	switch {
	case of.Pod.Name != "":
		end = End{Kind: Workload, Group: of.Pod.Namespace, Name: cmp.Or(of.Workload, of.Pod.Name)}
		member = of.Pod.Name
	case of.Unknown:
		end.Group, share.group = groupUnknown, groupUnknown
	case of.Node != "":
		end = End{Kind: Node, Group: groupNodes, Name: of.Node}
	}
	end.ID = end.Group + "/" + end.Name
	if end.Kind == Outside && s.ends[end.ID] == nil {
		if s.outside[share] < mostOutside {
			s.outside[share]++
		} else {
			end.ID, end.Name = end.Group+"/", "all others"
		}
	}
	if s.ends[end.ID] == nil {
		s.ends[end.ID] = &endSum{End: end, members: map[string]bool{}}
	}
	s.ends[end.ID].members[member] = true
	return s.ends[end.ID]
}

// view returns the sums in a fixed order, so that the same flows give the same map. Its policies go into the snapshot.
func (s *summary) view(snapshot *Snapshot) View {
	view := View{Ends: []End{}, Links: []Link{}, Notes: slices.Clone(s.notes), Failure: s.failure}
	for _, id := range slices.Sorted(maps.Keys(s.ends)) {
		sum := s.ends[id]
		end := sum.End
		end.MemberCount = len(sum.members)
		end.Members = slices.Sorted(maps.Keys(sum.members))[:min(end.MemberCount, mostMembers)]
		if end.Kind == Workload {
			end.Suggestion = snapshot.suggest(s.texts.text(&sum.policy, s.nodes, id))
		}
		view.Ends = append(view.Ends, end)
	}
	byEnds := func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }
	for _, ends := range slices.SortedFunc(maps.Keys(s.links), byEnds) {
		sum := s.links[ends]
		link := Link{
			From: ends[0], To: ends[1], Traffic: trafficOf(sum.Counts), Last: sum.Time, DNS: !sum.notDNS,
			Suggestion: snapshot.suggest(s.texts.text(&sum.policy, s.nodes, "")),
		}
		for key, counts := range sum.ports {
			link.Ports = append(link.Ports, Port{key, trafficOf(counts)})
			if !slices.Contains(link.Verdicts, key.Verdict) {
				link.Verdicts = append(link.Verdicts, key.Verdict)
			}
		}
		slices.Sort(link.Verdicts)
		slices.SortFunc(link.Ports, comparePorts)
		link.MorePorts = max(0, len(link.Ports)-mostPorts)
		link.Ports = link.Ports[:len(link.Ports)-link.MorePorts]
		view.Links = append(view.Links, link)
	}
	return view
}

// comparePorts puts the busiest first.
func comparePorts(a, b Port) int {
	return cmp.Or(cmp.Compare(b.Sent+b.Received, a.Sent+a.Received), cmp.Compare(b.Connections, a.Connections),
		cmp.Compare(a.Port, b.Port), cmp.Compare(a.Verdict, b.Verdict), cmp.Compare(a.Service, b.Service),
		cmp.Compare(a.Policy, b.Policy))
}
