package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/trial"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

// member is a node in a group.
type member struct {
	name    string
	session *session.Client
	status  status.Node
	peers   []status.Peer
	site    trial.Site
	// out, if set, is why the node takes no part.
	out *Finding
	// findings are the node's own faults, which leave it in the check.
	findings       []Finding
	notes, untried []string
	probes         int
	// unleased are the pods that run without a lease, and realPod says that the runtime started the check's.
	unleased []string
	realPod  bool
}

const foreignRemedy = "Uninstall the other network, delete its file from the CNI config folder, and recreate the " +
	"pods that it started."

// runtimeRemedies has the daemon's problems that keep the runtime from giving pods to Podway. No probe shows those.
var runtimeRemedies = map[Cause]string{
	ForeignCNIConfig:     foreignRemedy,
	RuntimeMissesPlugins: "No pod starts on the node until that value is set.",
	RuntimeMissesConfig:  "No pod starts on the node until the runtime's folders and Podway's agree.",
}

func (m *member) runtimeFails() bool {
	return slices.ContainsFunc(m.findings, func(f Finding) bool { return runtimeRemedies[f.Cause] != "" })
}

func (m *member) find(cause Cause, evidence, remedy string) {
	m.findings = append(m.findings, at(cause, m, evidence, remedy))
}

func (m *member) leave(cause Cause, evidence, remedy string) {
	m.out = &Finding{Cause: cause, Nodes: []string{m.name}, Evidence: evidence, Remedy: remedy}
}

func (m *member) lose(err error) {
	m.leave(NoSession, err.Error(), "The node was not checked. podwayctl needs the right to exec into Podway's pod "+
		"there, or a working --exec command that runs as root.")
}

func (m *member) join(ctx context.Context, g *group) {
	const restart = "Start podwayd, or read why it ends: kubectl -n kube-system logs --previous POD. Meanwhile the " +
		"node learns of no change and repairs nothing."
	var err error
	m.session, err = g.Dial(ctx, m.name)
	if errors.Is(err, access.ErrNoDaemonPod) {
		m.leave(DaemonDown, err.Error(), restart)
		return
	}
	if err != nil {
		m.lose(err)
		return
	}
	m.status, err = session.Status.Call(ctx, m.session, session.None{})
	switch {
	case errors.Is(err, session.ErrTransport):
		m.lose(err)
	case err != nil:
		m.leave(DaemonDown, err.Error(), restart)
	case m.status.Name != m.name:
		m.lose(fmt.Errorf("the session for %s reached node %s", m.name, m.status.Name))
	case m.status.Refusal != "":
		m.leave(RangeRefused, m.status.Refusal,
			"No new pod starts there until that is done. \"podwayctl preflight\" suggests ranges that work.")
	case !m.status.Ready:
		evidence := "podwayd is still starting"
		if len(m.status.Problems) > 0 {
			evidence = m.status.Problems[0].Message
		}
		m.leave(DaemonNotReady, evidence, "\"podwayctl status\" on the node lists all that it waits for.")
	default:
		m.open(ctx, g)
	}
}

func (m *member) open(ctx context.Context, g *group) {
	var err error
	m.peers, err = session.Peers.Call(ctx, m.session, g.names)
	if err == nil {
		m.site, err = session.OpenTrial.Call(ctx, m.session, g.Port)
	}
	if err != nil {
		m.lose(err)
	}
	if m.site.NoPod != "" {
		m.notes = append(m.notes, "No pod could be added ("+m.site.NoPod+
			"). The pod range's second address stood in, so forwarding was not tested.")
	}
	for _, p := range m.status.Problems {
		if remedy, fails := runtimeRemedies[Cause(p.Kind)]; fails {
			m.find(Cause(p.Kind), p.Message, remedy)
		} else if p.Peer == "" {
			m.notes = append(m.notes, fmt.Sprintf("%s: %s", p.Kind, p.Message))
		}
	}
}

// pathTo returns how the daemon reaches another member's range of a family.
func (m *member) pathTo(other *member, v6 bool) (status.Peer, status.PeerRange) {
	if i := slices.IndexFunc(m.peers, func(p status.Peer) bool { return p.Name == other.name }); i >= 0 {
		for _, r := range m.peers[i].Ranges {
			if r.Range.Addr().Is6() == v6 {
				return m.peers[i], r
			}
		}
	}
	if m == other {
		return status.Peer{}, status.PeerRange{}
	}
	return status.Peer{}, status.PeerRange{Path: status.NoPath, Reason: "it does not know that node's pod range"}
}
