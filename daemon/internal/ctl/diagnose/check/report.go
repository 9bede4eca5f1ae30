package check

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/trial"
	"github.com/podway/podway/daemon/internal/report/status"
)

// Cause is why a promise does not hold.
type Cause string

// The causes that keep a node out of the check.
const (
	NoSession      Cause = "NoSession"
	DaemonDown     Cause = "DaemonDown"
	DaemonNotReady Cause = "DaemonNotReady"
	RangeRefused   Cause = "RangeRefused"
)

// The causes of failed probes.
const (
	NoKey               Cause = "NoKey"
	NoPath              Cause = "NoPath"
	MissingRoute        Cause = "MissingRoute"
	NodeUnreachable     Cause = "NodeUnreachable"
	PortMismatch        Cause = "PortMismatch"
	TunnelBlocked       Cause = "TunnelBlocked"
	WireGuardBlocked    Cause = "WireGuardBlocked"
	PodAddressesDropped Cause = "PodAddressesDropped"
	ForwardingBlocked   Cause = "ForwardingBlocked"
	HostFirewall        Cause = "HostFirewall"
	PathMTU             Cause = "PathMTU"
	TCPFails            Cause = "TCPFails"
	PingFails           Cause = "PingFails"
	SourceTranslated    Cause = "SourceTranslated"
)

// The causes that no probe shows. The first three are named as the daemon's problems are.
const (
	ForeignCNIConfig     Cause = "ForeignCNIConfig"
	RuntimeMissesPlugins Cause = "RuntimeMissesPlugins"
	RuntimeMissesConfig  Cause = "RuntimeMissesConfig"
	PodWithoutLease      Cause = "PodWithoutLease"
	MTUMismatch          Cause = "MTUMismatch"
	PodDoesNotStart      Cause = "PodDoesNotStart"
	ServiceFails         Cause = "ServiceFails"
	NodePortFails        Cause = "NodePortFails"
	DNSFails             Cause = "DNSFails"
	EgressFails          Cause = "EgressFails"
	DeniedByPolicy       Cause = "DeniedByPolicy"
)

// Report is the outcome of a run. The promises hold if it has no finding.
type Report struct {
	Groups   []Group   `json:"groups"`
	Findings []Finding `json:"findings"`
	// Notes are what fails no promise: the daemons' problems, and limits of this run.
	Notes []Note `json:"notes"`
	// Untried is what this run could not or should not try, and why.
	Untried []Note `json:"untried"`
	Probes  int    `json:"probes"`
	// RealPods are the nodes on which the runtime started the check's pod.
	RealPods []string `json:"realPods"`
	// PodsWithoutLease are named with their namespace.
	PodsWithoutLease []string `json:"podsWithoutLease,omitempty"`
}

// Group is nodes that all sent to each other.
type Group struct {
	Nodes []string `json:"nodes"`
	// Pairs lacks the nodes that could not take part.
	Pairs []Pair `json:"pairs"`
}

// Pair is what one node, and its pod, sent to another. The two may be the same.
type Pair struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Path is empty within a node.
	Path   status.Path `json:"path,omitempty"`
	Cause  Cause       `json:"cause,omitempty"`
	Failed []Probe     `json:"failed,omitempty"`
}

// Probe is one that was made, with its result.
type Probe struct {
	From    trial.End      `json:"from"`
	To      trial.End      `json:"to"`
	Address netip.AddrPort `json:"address"`
	Size    int            `json:"size"`
	trial.Result
}

func (p Probe) dead() bool   { return p.Largest == 0 && !p.Seen.IsValid() }
func (p Probe) passed() bool { return p.Largest == p.Size && p.TCPError == "" && p.Seen == p.Source }

// Finding is all failures that have the same remedy.
type Finding struct {
	Cause Cause `json:"cause"`
	// Nodes are those at fault. Where that is the way between nodes, Between is set instead.
	Nodes   []string    `json:"nodes,omitempty"`
	Between [][2]string `json:"between,omitempty"`
	// Evidence is that of the first failure.
	Evidence string `json:"evidence"`
	Remedy   string `json:"remedy"`
}

// Note is a message that some nodes share.
type Note struct {
	Nodes   []string `json:"nodes"`
	Message string   `json:"message"`
}

func newReport(groups []*group) Report {
	r := Report{Groups: []Group{}, Findings: []Finding{}, Notes: []Note{}, Untried: []Note{}, RealPods: []string{}}
	for _, g := range groups {
		r.Groups = append(r.Groups, Group{g.names, append([]Pair{}, g.pairs...)})
		for _, m := range g.members {
			r.addMember(m)
		}
		for _, f := range g.findings {
			r.addFinding(f)
		}
	}
	for _, f := range mismatchedMTUs(groups) {
		r.addFinding(f)
	}
	return r
}

func (r *Report) addMember(m *member) {
	r.Probes += m.probes
	r.Notes = withNotes(r.Notes, m.name, m.notes)
	r.Untried = withNotes(r.Untried, m.name, m.untried)
	r.PodsWithoutLease = append(r.PodsWithoutLease, m.unleased...)
	if m.realPod {
		r.RealPods = append(r.RealPods, m.name)
	}
	if m.out != nil {
		r.addFinding(*m.out)
	}
	for _, f := range m.findings {
		r.addFinding(f)
	}
}

func (r *Report) addFinding(f Finding) {
	i := slices.IndexFunc(r.Findings, func(old Finding) bool { return old.Cause == f.Cause && old.Remedy == f.Remedy })
	if i < 0 {
		r.Findings = append(r.Findings, f)
		return
	}
	old := &r.Findings[i]
	old.Nodes = union(old.Nodes, f.Nodes)
	old.Between = union(old.Between, f.Between)
}

func withNotes(notes []Note, node string, messages []string) []Note {
	for _, message := range messages {
		if i := slices.IndexFunc(notes, func(n Note) bool { return n.Message == message }); i >= 0 {
			notes[i].Nodes = append(notes[i].Nodes, node)
		} else {
			notes = append(notes, Note{[]string{node}, message})
		}
	}
	return notes
}

func union[T comparable](all, more []T) []T {
	for _, item := range more {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
