package check

import (
	"fmt"
	"slices"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/trial"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

// diagnose names the cause for a way that has a failed probe. Answers take the
// way back, so a fault may lie in either.
func (g *group) diagnose(w *way) Finding {
	back, failed := g.reverse(w), w.failed()
	if i := slices.IndexFunc(failed, Probe.dead); i >= 0 {
		for _, either := range []*way{w, back} {
			if f, found := either.misrouted(); found {
				return f
			}
		}
		return g.silence(w, back, failed[i])
	}
	for _, p := range failed {
		if p.Largest > 0 && p.Largest < p.Size {
			return w.between(PathMTU, fmt.Sprintf("%s, packets of %d bytes pass, and those of %d, the pods' "+
				"MTU, do not.", w.describe(p), p.Largest, p.Size),
				fmt.Sprintf("Something on the way has a smaller MTU than the nodes' links. Raise it, or run podwayd "+
					"with --mtu %d and recreate the pods.", p.Largest))
		}
	}
	switch p := failed[0]; {
	case p.Seen != p.Source:
		return w.between(SourceTranslated,
			fmt.Sprintf("%s, the source %s arrived as %s.", w.describe(p), p.Source, p.Seen),
			"Another program masquerades pod traffic, often with a rule that an earlier pod network left. Look for "+
				"it with \"nft list ruleset\" and \"iptables -t nat -S\".")
	case p.TCPError == "":
		return w.between(PingFails, w.describe(p)+", TCP passes and ping does not.",
			"A firewall drops ICMP. Allow it between pods and nodes: path MTU discovery depends on it, and the MTU "+
				"could not be tested.")
	case w.from == w.to || w.probes[podToPod].passed():
		return w.hostFirewall(p, fmt.Sprintf("%s, ping passes and TCP does not (%s).", w.describe(p), p.TCPError))
	default:
		link := w.from.status.Underlay.Link
		if w.takes(back, status.Tunnelled) {
			link = owned.Tunnel
		}
		return w.between(TCPFails,
			fmt.Sprintf("%s, ping passes at full size and TCP does not (%s).", w.describe(p), p.TCPError),
			fmt.Sprintf("The usual cause is a NIC whose checksum offload damages the packets. On both nodes try "+
				"\"ethtool -K %s tx-checksum-ip-generic off\". If that does not help, a firewall drops TCP between "+
				"pod addresses.", link))
	}
}

// misrouted finds what the sender knows to be wrong before any packet leaves.
func (w *way) misrouted() (f Finding, found bool) {
	switch _, r := w.from.pathTo(w.to, w.v6); {
	case w.from == w.to:
	case r.Reason == plan.NoKey.String():
		return at(NoKey, w.to, fmt.Sprintf("%s encrypts, and %s has announced no WireGuard key.",
			w.from.name, w.to.name),
			"Run every podwayd with the same --encryption. With --cluster-file, put the key that \"podwayctl "+
				"status\" shows into the Node's annotation "+owned.NodeAnnotation+"."), true
	case r.Path == status.NoPath:
		return w.between(NoPath, fmt.Sprintf("%s has no path to %s: %s.", w.from.name, w.to.name, r.Reason),
			"\"podwayctl status\" on the first of them gives the remedy."), true
	case !w.route.Ours:
		to := w.to.site.Listener(trial.Pod, w.v6).Addr()
		return at(MissingRoute, w.from,
			fmt.Sprintf("%s does not use Podway's route to %s. For %s it finds %s.", w.from.name, r.Range, to, w.route),
			"Delete the route or routing rule that wins over Podway's. If there is none, \"podwayctl status\" on the "+
				"node says why the route is missing."), true
	}
	return Finding{}, false
}

// silence explains a probe that got no answer at all, by those that did.
func (g *group) silence(w, back *way, p Probe) Finding {
	lost := w.describe(p) + ", nothing is answered"
	switch {
	case w.from == w.to || !w.probes[podToPod].dead():
		return w.hostFirewall(p, lost+".")
	case !w.probes[gateways].dead():
		node := w.to
		if w.probes[podToNode].dead() { // which only the sender has to forward
			node = w.from
		}
		return at(ForwardingBlocked, node, lost+", though the nodes reach each other on the same path.",
			"The node does not forward pod traffic. Allow the pod ranges in its forward chain (\"iptables -S "+
				"FORWARD\", \"nft list ruleset\"); \"podwayctl status\" there may give the command.")
	case w.probes[uplinks].dead():
		return w.between(NodeUnreachable,
			lost+fmt.Sprintf(", nor is the node's own address %s.", w.probes[uplinks].Address.Addr()),
			"The nodes do not reach each other, or a firewall drops everything between them. Open at least ICMP and "+
				w.port()+".")
	}
	lost += ", though the nodes reach each other."
	switch a, b := w.from.status, w.to.status; {
	case a.Encryption != nil && b.Encryption != nil && a.Encryption.Port != b.Encryption.Port ||
		a.Encryption == nil && a.VXLANPort != b.VXLANPort:
		return w.between(PortMismatch,
			fmt.Sprintf("%s uses %s, and %s uses %s.", w.from.name, w.port(), w.to.name, back.port()),
			"Give every podwayd the same --vxlan-port and --wireguard-port.")
	case w.takes(back, status.Encrypted):
		handshake := " WireGuard never had a handshake."
		if peer, _ := w.from.pathTo(w.to, w.v6); !peer.LastHandshake.IsZero() {
			handshake = " WireGuard's last handshake was at " + peer.LastHandshake.UTC().Format("15:04:05 UTC") + "."
		}
		return w.between(WireGuardBlocked, lost+handshake,
			"Open "+w.port()+" between the nodes, both ways. If it is open, the announced key is not the one that "+
				"the node uses.")
	case w.takes(back, status.Tunnelled):
		return w.between(TunnelBlocked, lost,
			"Open "+w.port()+" between the nodes, both ways: in their own firewalls, and in any security group.")
	default:
		return w.between(PodAddressesDropped, lost, "The network drops packets that have pod addresses, as clouds "+
			"and routers without pod routes do. Run podwayd with --mode auto or vxlan.")
	}
}

// hostFirewall blames the node that is one end of a probe.
func (w *way) hostFirewall(p Probe, evidence string) Finding {
	node := w.from
	if p.To == trial.Node {
		node = w.to
	}
	return at(HostFirewall, node, evidence, "The node's own firewall stops traffic between it and pods. Allow the "+
		"pod ranges there; if only some ports are meant to be open, name one with --port.")
}

func (w *way) takes(back *way, path status.Path) bool {
	_, there := w.from.pathTo(w.to, w.v6)
	_, home := back.from.pathTo(back.to, back.v6)
	return there.Path == path || home.Path == path
}

func (w *way) port() string {
	if e := w.from.status.Encryption; e != nil {
		return fmt.Sprint("UDP port ", e.Port)
	}
	return fmt.Sprint("UDP port ", w.from.status.VXLANPort)
}

func (w *way) describe(p Probe) string {
	name := func(end trial.End, m *member) string {
		if end == trial.Pod {
			return "a pod on " + m.name
		}
		return "node " + m.name
	}
	return fmt.Sprintf("From %s to %s (%s)", name(p.From, w.from), name(p.To, w.to), p.Address.Addr())
}

func (w *way) between(cause Cause, evidence, remedy string) Finding {
	if w.from == w.to {
		return at(cause, w.from, evidence, remedy)
	}
	return Finding{
		Cause: cause, Between: [][2]string{{min(w.from.name, w.to.name), max(w.from.name, w.to.name)}},
		Evidence: evidence, Remedy: remedy,
	}
}

func at(cause Cause, m *member, evidence, remedy string) Finding {
	return Finding{Cause: cause, Nodes: []string{m.name}, Evidence: evidence, Remedy: remedy}
}
