package status

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// FlowsPath answers with a Recording, on a daemon that runs with --flows.
const FlowsPath = "/v1/flows"

// FlowsKnowPath is like KnowsPath, and also knows workloads and Services.
const FlowsKnowPath = "/v1/flows/knows"

// Recording is the state of a daemon's flow record.
type Recording struct {
	// Failure says why flows are not counted or not written just now.
	Failure string `json:"failure,omitempty"`
	// Caveat says why some of the flows that are recorded are wrong.
	Caveat string `json:"caveat,omitempty"`
}

// Verdict is what became of a flow's connections.
type Verdict string

// The verdicts.
const (
	Allowed    Verdict = "allowed"    // the server answered
	Denied     Verdict = "denied"     // a policy, or "podwayctl isolate", dropped them
	DryRun     Verdict = "dry-run"    // they passed, and a policy in a dry run would deny them
	Refused    Verdict = "refused"    // a reset or an ICMP error came back
	Unanswered Verdict = "unanswered" // nothing came back
)

// Verdicts lists them all.
var Verdicts = []Verdict{Allowed, Denied, DryRun, Refused, Unanswered}

// Flow is the connections from one end to one port of another that had the same verdict, over a span of time.
type Flow struct {
	Counts
	Identity
}

// AsDrop is the view that "podwayctl drops" has of a flow: its ends are those that policy sees.
func (f Flow) AsDrop() Drop {
	if f.Via.IsValid() {
		f.From = FlowEnd{DropEnd: DropEnd{Address: f.Via}}
	}
	return Drop{
		Time: f.Time, First: f.First, Node: f.Node, Direction: f.Direction, From: f.From.DropEnd, To: f.To.DropEnd,
		Protocol: f.Protocol, Port: f.Port, Count: f.Connections, DryRun: f.Verdict == DryRun,
		Isolated: f.Isolated, DeniedBy: f.DeniedBy, IsolatedBy: f.IsolatedBy,
	}
}

// Counts is the part of a Flow that adds up.
type Counts struct {
	// Time is that of the last packet, and First that of the first.
	Time  time.Time `json:"time"`
	First time.Time `json:"first"`
	// Connections counts those that began in the span. An older one that is still open adds only bytes.
	Connections uint64 `json:"connections"`
	// The bytes are those of IP packets, as the client sends and receives them.
	BytesSent     uint64 `json:"bytesSent"`
	BytesReceived uint64 `json:"bytesReceived"`
}

// Add takes in other counts. The zero Counts is the empty sum.
func (c *Counts) Add(other Counts) {
	if c.First.IsZero() || other.First.Before(c.First) && !other.First.IsZero() {
		c.First = other.First
	}
	if other.Time.After(c.Time) {
		c.Time = other.Time
	}
	c.Connections += other.Connections
	c.BytesSent += other.BytesSent
	c.BytesReceived += other.BytesReceived
}

// Bytes is the sum of both directions.
func (c Counts) Bytes() uint64 { return c.BytesSent + c.BytesReceived }

// Identity is the part of a Flow that tells it from others.
type Identity struct {
	// From is the client. To and Port are the backend's, not those of a Service.
	From     FlowEnd `json:"from,omitzero"`
	To       FlowEnd `json:"to,omitzero"`
	Protocol string  `json:"protocol,omitempty"`
	Port     uint16  `json:"port,omitempty"`
	// Service is the NAMESPACE/NAME of the Service that the client dialled, if any.
	Service string `json:"service"`
	// Dialled is the address that the client used, if the node translated it.
	Dialled netip.AddrPort `json:"dialled,omitzero"`
	// Via is the node's address, if the node has passed on a client that is no pod, and the server saw the node.
	Via     netip.Addr `json:"via,omitzero"`
	Verdict Verdict    `json:"verdict,omitempty"`
	Cause
	// Node has recorded the flow. AlsoOn is another node that has the same connections, and speaks for them.
	Node   string `json:"node"`
	AlsoOn string `json:"alsoOn,omitempty"`
	// NotCounted is set in a line that is no flow, but says what is missing from the record, and why.
	// Such a line has at most one end, and counts as far as they are known.
	NotCounted string `json:"notCounted,omitempty"`
}

// Cause is the policies behind a verdict. The keys that a Drop has too mean the same.
type Cause struct {
	// AllowedBy names the rules that admit the flow, if a policy selects one of its ends.
	AllowedBy  []string `json:"allowedBy,omitempty"`
	Direction  string   `json:"direction,omitempty"`
	Isolated   bool     `json:"isolated,omitempty"`
	DeniedBy   string   `json:"deniedBy,omitempty"`
	IsolatedBy []Ref    `json:"isolatedBy,omitempty"`
}

// Cause returns the policies behind a drop.
func (d Drop) Cause() Cause {
	return Cause{Direction: d.Direction, Isolated: d.Isolated, DeniedBy: d.DeniedBy, IsolatedBy: d.IsolatedBy}
}

// Policy puts the cause into words. It is empty if no policy had a say.
func (c Cause) Policy() string {
	switch {
	case c.Isolated:
		return "isolated by podwayctl isolate"
	case c.DeniedBy != "":
		return "denied by " + c.DeniedBy
	case len(c.IsolatedBy) > 0:
		var names []string
		for _, policy := range c.IsolatedBy {
			names = append(names, policy.String())
		}
		return "isolated by " + strings.Join(names, ", ")
	case len(c.AllowedBy) > 0:
		return "allowed by " + strings.Join(c.AllowedBy, ", ")
	}
	return ""
}

// FlowEnd is a pod, a node or an outside address. Its labels are only those that outlive a release.
type FlowEnd struct {
	DropEnd
	// Workload is the name of the pod's Deployment, StatefulSet, DaemonSet, CronJob or other owner, or of the pod.
	Workload string `json:"workload,omitempty"`
	// Node is the node that the pod runs on. For an end that is no pod, it is the node that has the address.
	Node string `json:"node,omitempty"`
	// Name is the domain name that the client looked up to get an outside address.
	Name string `json:"name,omitempty"`
}

// Group names the end as tables and the map show it: NAMESPACE/WORKLOAD, node/NAME, a domain name or an address.
func (e FlowEnd) Group() string {
	switch {
	case e.Pod.Name != "":
		return e.Pod.Namespace + "/" + cmp.Or(e.Workload, e.Pod.Name)
	case e.Node != "" && !e.Unknown:
		return "node/" + e.Node
	}
	return cmp.Or(e.Name, e.Address.String())
}

// FlowQuery selects flows. Each part that is set must match.
type FlowQuery struct {
	// Since leaves out the lines that ended before it.
	Since time.Time `json:"since,omitzero"`
	// Pod must select one of the two ends. Its name may also be a workload's.
	Pod      Ref       `json:"pod,omitzero"`
	From     EndFilter `json:"from,omitzero"`
	To       EndFilter `json:"to,omitzero"`
	Port     uint16    `json:"port,omitempty"`
	Protocol string    `json:"protocol,omitempty"`
	Verdicts []Verdict `json:"verdicts,omitempty"`
	// Asked has the nodes that get this query too. A node leaves out what one of them speaks for.
	Asked []string `json:"asked,omitempty"`
	// After, if set, asks only for what was recorded since an earlier answer.
	After FlowCursor `json:"after,omitzero"`
}

// EndFilter selects an end that any of its parts matches. The zero EndFilter selects all.
type EndFilter struct {
	// Pod is a pod or a workload.
	Pod     Ref          `json:"pod,omitzero"`
	Service Ref          `json:"service,omitzero"`
	Node    string       `json:"node,omitempty"`
	Range   netip.Prefix `json:"range,omitzero"`
	// Name is a domain name. "*.example.com" stands for all names below example.com.
	Name string `json:"name,omitempty"`
}

// FlowCursor is a place in a node's history.
type FlowCursor struct {
	File   uint64 `json:"file"`
	Offset int64  `json:"offset"`
}

// FlowAnswer is the flows that a query selects. Each identity is in it once, with its counts summed.
type FlowAnswer struct {
	Flows []Flow `json:"flows"`
	// Notes say, in sentences, what the flows leave out.
	Notes []string `json:"notes,omitempty"`
}

// Filters reports whether Selects leaves out any flow.
func (q FlowQuery) Filters() bool {
	return q.Pod != Ref{} || q.From != EndFilter{} || q.To != EndFilter{} || q.Port != 0 || q.Protocol != "" ||
		len(q.Verdicts) > 0
}

// Selects reports whether a flow matches the query, times aside.
func (q FlowQuery) Selects(f *Identity) bool {
	service := Ref{}
	service.Namespace, service.Name, _ = strings.Cut(f.Service, "/")
	dialledNamespace := q.Pod.Name == "" && q.Pod.Namespace == service.Namespace
	return (q.Pod == Ref{} || f.From.is(q.Pod) || f.To.is(q.Pod) || dialledNamespace) &&
		q.From.selects(f.From, Ref{}, netip.Addr{}) && q.To.selects(f.To, service, f.Dialled.Addr()) &&
		(q.Port == 0 || q.Port == f.Port || q.Port == f.Dialled.Port()) &&
		(q.Protocol == "" || q.Protocol == f.Protocol) &&
		(len(q.Verdicts) == 0 || slices.Contains(q.Verdicts, f.Verdict))
}

// Selects reports whether the filter matches an end by itself, whatever Service led to it.
func (f EndFilter) Selects(end FlowEnd) bool { return f.selects(end, Ref{}, netip.Addr{}) }

func (f EndFilter) selects(end FlowEnd, service Ref, dialled netip.Addr) bool {
	suffix, isPattern := strings.CutPrefix(f.Name, "*")
	return f == EndFilter{} ||
		f.Pod != Ref{} && end.is(f.Pod) ||
		f.Service != Ref{} && service.Name != "" && f.Service.Selects(service) ||
		f.Node != "" && end.Pod.Name == "" && !end.Unknown && end.Node == f.Node ||
		f.Range.Contains(end.Address) || f.Range.Contains(dialled) ||
		end.Name != "" && (end.Name == f.Name || isPattern && strings.HasSuffix(end.Name, suffix))
}

// is reports whether the end is a pod that a filter selects, by its own name or by its workload's.
func (e FlowEnd) is(filter Ref) bool {
	return e.Pod.Name != "" && (filter.Selects(e.Pod) || filter.Selects(Ref{e.Pod.Namespace, e.Workload}))
}
