// Package flowmap is the page of "podwayctl map". It sums flows by workload, and serves the page or writes it as
// one file. The script in page/ lays the map out, so that a saved page can open namespaces too.
package flowmap

import (
	"time"

	"github.com/podway/podway/daemon/internal/report/status"
)

// Snapshot is what the page is given. page/types.d.ts has the same types, for the script.
type Snapshot struct {
	// Live says that the page can ask for newer snapshots. Such a snapshot has the view of only one span.
	Live      bool            `json:"live"`
	Time      time.Time       `json:"time"`
	Spans     []string        `json:"spans"`
	FirstSpan string          `json:"firstSpan"`
	Views     map[string]View `json:"views"`
	// Suggestions has each policy text once, since most are the same in all views. The first is empty.
	Suggestions []string `json:"suggestions"`

	suggestionIndex map[string]int
}

// View is the traffic of one span.
type View struct {
	Ends  []End  `json:"ends"`
	Links []Link `json:"links"`
	// Notes say what is missing from the view, and Failure why all of it is.
	Notes   []string `json:"notes"`
	Failure string   `json:"failure"`
}

// Kind is what an End stands for.
type Kind string

// The kinds.
const (
	Workload Kind = "workload"
	Node     Kind = "node"
	Outside  Kind = "outside"
)

// End is a workload, a node, or a name or an address outside the cluster.
type End struct {
	ID string `json:"id"`
	// Group is a workload's namespace. The other groups have a capital letter, which no namespace has.
	Group string `json:"group"`
	Name  string `json:"name"`
	Kind  Kind   `json:"kind"`
	// Members are the first of its MemberCount pods or addresses.
	Members     []string `json:"members"`
	MemberCount int      `json:"memberCount"`
	// Suggestion is an index into the snapshot's Suggestions.
	Suggestion int `json:"suggestion"`
}

// Traffic is counted as the client sees it.
type Traffic struct {
	Connections uint64 `json:"connections"`
	Sent        uint64 `json:"sent"`
	Received    uint64 `json:"received"`
}

func trafficOf(c status.Counts) Traffic { return Traffic{c.Connections, c.BytesSent, c.BytesReceived} }

// Link is all flows from one End to another.
type Link struct {
	From string `json:"from"`
	To   string `json:"to"`
	Traffic
	Last     time.Time        `json:"last"`
	Verdicts []status.Verdict `json:"verdicts"`
	// DNS says that the link has nothing but allowed flows to port 53.
	DNS        bool   `json:"dns"`
	Ports      []Port `json:"ports"`
	MorePorts  int    `json:"morePorts"`
	Suggestion int    `json:"suggestion"`
}

// Port is those flows of a Link that have one port, Service, verdict and policy.
type Port struct {
	portKey
	Traffic
}

type portKey struct {
	Port    string         `json:"port"`
	Service string         `json:"service"`
	Verdict status.Verdict `json:"verdict"`
	Policy  string         `json:"policy"`
}

func newSnapshot(spans []Span, first Span) *Snapshot {
	s := &Snapshot{
		Time: time.Now(), FirstSpan: first.Name, Views: map[string]View{},
		Suggestions: []string{""}, suggestionIndex: map[string]int{"": 0},
	}
	for _, span := range spans {
		s.Spans = append(s.Spans, span.Name)
	}
	return s
}

// suggest returns the index of a text in Suggestions.
func (s *Snapshot) suggest(text string) int {
	index, known := s.suggestionIndex[text]
	if !known {
		index = len(s.Suggestions)
		s.suggestionIndex[text] = index
		s.Suggestions = append(s.Suggestions, text)
	}
	return index
}
