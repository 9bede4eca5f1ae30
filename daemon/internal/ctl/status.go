package ctl

import (
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

func init() { register(statusCommand) }

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether a node is well, or every node",
		Long: "Shows a node's ranges, addresses, MTU, paths and problems.\nExits with 1 if the daemon is not " +
			"ready, has a problem, or has no address left.",
		Example: "  podwayctl status\n  podwayctl status --node worker-2 -o json\n  podwayctl status --all",
		Args:    cobra.NoArgs,
	}
	t, output := listingFlags(cmd), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if t.coversCluster() {
			return statusOfAll(cmd, t, output)
		}
		node, err := askTarget(cmd.Context(), *t, session.Status, session.None{})
		if err != nil {
			return err
		}
		return showAndJudge(cmd, output, node, showStatus, !isWell(node))
	}
	return cmd
}

func isWell(n status.Node) bool {
	return n.Ready && len(problemsOf(n)) == 0
}

// amount spares the reader the size of an IPv6 range.
func amount(n int64) string {
	if n >= math.MaxInt32 {
		return "over 2 billion"
	}
	return fmt.Sprint(n)
}

func stateOf(n status.Node) cell {
	switch {
	case !n.Ready:
		return cell{bad, "not ready"}
	case !isWell(n):
		return cell{bad, "ready, with problems"}
	}
	return cell{good, "well"}
}

// pathsOf counts a node's peers by path.
func pathsOf(n status.Node) (paths []string) {
	for _, path := range status.Paths {
		if n.Peers[path] > 0 {
			paths = append(paths, fmt.Sprint(n.Peers[path], " ", path))
		}
	}
	return paths
}

// problemsOf adds full ranges, which only podwayctl counts as a problem.
func problemsOf(n status.Node) (problems []problem.Problem) {
	for _, r := range fullRanges(n.Ranges) {
		problems = append(problems, problem.New("RangeFull", "pod range %s has no free address, so new pods fail "+
			"here; \"podwayctl leases\" shows who holds them. Lower kubelet's maxPods, or give the node another "+
			"range with the annotation %s", r, owned.ExtraRangesAnnotation))
	}
	return append(problems, n.Problems...)
}

func showStatus(p *page, n status.Node) {
	p.row("Node", n.Name+", podwayd "+n.Version)
	p.cells(cell{plain, "State"}, stateOf(n))
	for _, r := range n.Ranges {
		if r.Closed {
			p.row("Pod range", fmt.Sprintf("%s, %d used, takes no new pod", r.Range, r.Used))
		} else if r.Served {
			p.row("Pod range", fmt.Sprintf("%s, %d used, %s free", r.Range, r.Used, amount(r.Free)))
		} else {
			p.cells(cell{plain, "Pod range"}, cell{bad, r.Range.String() + ", refused"})
		}
	}
	for _, s := range n.Services {
		p.row("Service range", fmt.Sprintf("%s, from %s", s.Prefix, s.Origin))
	}
	if n.Underlay.Link != "" {
		p.row("Uplink", fmt.Sprintf("%s, %s, MTU %d", n.Underlay.Link, join(n.Underlay.Addresses), n.Underlay.MTU))
		p.row("Pod MTU", fmt.Sprint(n.MTU))
	}
	showFeatures(p, n)
	for _, pod := range n.Isolated {
		p.cells(cell{plain, "Isolated"}, cell{warning, describeCutOff(pod)})
	}
	showBalancer(p, n)
	showEgress(p, n)
	for _, found := range problemsOf(n) {
		p.item(bad, string(found.Kind), found.Message)
	}
}

func showFeatures(p *page, n status.Node) {
	paths := append([]string{"mode " + n.Mode}, pathsOf(n)...)
	for _, health := range []status.PeerHealth{status.PeerCut, status.PeerDown} {
		if n.PeerHealth[health] > 0 {
			paths = append(paths, fmt.Sprint(n.PeerHealth[health], " ", health))
		}
	}
	p.row("Peers", strings.Join(paths, ", "))
	if e := n.Encryption; e == nil {
		p.row("Encryption", "off")
	} else {
		p.row("Encryption", fmt.Sprintf("WireGuard on UDP port %d, public key %s", e.Port, e.PublicKey))
		if e.Permissive {
			p.row(" ", "permissive: traffic in clear is accepted too")
			showStep(p, e)
		}
		if e.InProcess {
			p.cells(cell{plain, " "}, cell{
				warning, "the kernel has no WireGuard, so podwayd carries the traffic, which pauses while it restarts",
			})
		}
	}
	fast := string(n.FastPath.State)
	if n.FastPath.Pods > 0 {
		fast += " for " + count(n.FastPath.Pods, "pod")
	}
	if f := n.TakeOver; f != nil {
		p.row("Takeover", fmt.Sprintf("%s runs on %s; %s adopted, %d not yet",
			f.Network, count(f.Peers, "other node"), count(f.AdoptedPods, "pod"), f.PodsOnBridge))
	}
	p.row("Fast path", strings.TrimSuffix(fast+": "+n.FastPath.Reason, ": "))
	switch {
	case !n.Masquerade:
		p.row("Masquerade", "off")
	case len(n.NoMasquerade) > 0:
		p.row("Masquerade", "on, except to "+join(n.NoMasquerade))
	default:
		p.row("Masquerade", "on")
	}
	var denied uint64
	for _, pod := range n.Policy.Pods {
		denied += pod.Ingress.Denied + pod.Egress.Denied
	}
	if n.PolicyEnforced {
		p.row("NetworkPolicy", fmt.Sprintf("%d in the cluster, %s isolated here, %d packets denied",
			n.Policy.Policies, count(len(n.Policy.Pods), "pod"), denied))
	} else {
		p.row("NetworkPolicy", "not enforced")
	}
	if n.Policy.DryRun > 0 {
		p.row("Dry run", fmt.Sprintf(`%d of the policies; see "podwayctl drops"`, n.Policy.DryRun))
	}
}
