package check

import (
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/ctl/trial"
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

// Report is the outcome of a run. The promises hold if it has no finding.
type Report struct {
	Groups   []Group   `json:"groups"`
	Findings []Finding `json:"findings"`
	// Notes are what fails no promise: the daemons' problems, and limits of this run.
	Notes  []Note `json:"notes"`
	Probes int    `json:"probes"`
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
	r := Report{Groups: []Group{}, Findings: []Finding{}, Notes: []Note{}}
	for _, g := range groups {
		r.Groups = append(r.Groups, Group{g.names, append([]Pair{}, g.pairs...)})
		for _, m := range g.members {
			for _, message := range m.notes {
				r.addNote(m.name, message)
			}
			if r.Probes += m.probes; m.out != nil {
				r.addFinding(*m.out)
			}
		}
		for _, f := range g.findings {
			r.addFinding(f)
		}
	}
	return r
}

func (r *Report) addFinding(f Finding) {
	i := slices.IndexFunc(r.Findings, func(old Finding) bool { return old.Cause == f.Cause && old.Remedy == f.Remedy })
	if i < 0 {
		r.Findings = append(r.Findings, f)
		return
	}
	old := &r.Findings[i]
	old.Nodes, old.Between = union(old.Nodes, f.Nodes), union(old.Between, f.Between)
}

func (r *Report) addNote(node, message string) {
	if i := slices.IndexFunc(r.Notes, func(n Note) bool { return n.Message == message }); i >= 0 {
		r.Notes[i].Nodes = append(r.Notes[i].Nodes, node)
	} else {
		r.Notes = append(r.Notes, Note{[]string{node}, message})
	}
}

func union[T comparable](all, more []T) []T {
	for _, item := range more {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
