package ctl

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"
	"go4.org/netipx"

	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(rangesCommand) }

// rangeUse is the answer of "ranges".
type rangeUse struct {
	Nodes   []nodeRanges `json:"nodes"`
	Cluster []spaceUse   `json:"cluster"`
}

type nodeRanges struct {
	Name   string         `json:"name"`
	Ranges []status.Range `json:"ranges"`
	// Error says why the node did not answer. Its ranges are then its Node's, with no counts.
	Error string `json:"error,omitempty"`
}

// spaceUse is one cluster CIDR.
type spaceUse struct {
	CIDR netip.Prefix `json:"cidr"`
	// Ranges counts the nodes' ranges in it, and Used their addresses that pods hold.
	Ranges int   `json:"ranges"`
	Used   int64 `json:"used"`
	// PrefixLength is the usual size of a node's range, and Room how many more of those fit.
	PrefixLength int   `json:"prefixLength"`
	Room         int64 `json:"room"`
	// ForNodes says that Nodes get their podCIDRs from it, so that Room is in nodes.
	ForNodes bool `json:"forNodes"`
}

func rangesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ranges",
		Short: "Show how full the nodes' pod ranges and the cluster's are",
		Long: "Shows each node's pod ranges with their use, and for each cluster CIDR how many more nodes or ranges " +
			"fit.\nWith no kubeconfig it shows this node alone. Exits with 1 if a node has no address left.",
		Example: "  podwayctl ranges\n  podwayctl ranges -o json",
		Args:    cobra.NoArgs,
	}
	t, output := listingFlags(cmd), outputFlag(cmd)
	cmd.Flags().Lookup("node").Usage = "`name` of the one node to ask (default: all, if there is a kubeconfig)"
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		use, err := readRangeUse(cmd.Context(), *t)
		if err != nil {
			return err
		}
		isFull := func(n nodeRanges) bool { return n.Error == "" && len(fullRanges(n.Ranges)) > 0 }
		return showAndJudge(cmd, output, use, showRanges, slices.ContainsFunc(use.Nodes, isFull))
	}
	return cmd
}

func readRangeUse(ctx context.Context, t target) (rangeUse, error) {
	_, err := t.API()
	knowsNodes := t.ClusterFile != "" || !errors.Is(err, access.ErrNoKubeconfig)
	if t.node != "" || !knowsNodes && !t.coversCluster() {
		own, err := askTarget(ctx, t, session.Status, session.None{})
		return rangeUse{Nodes: []nodeRanges{{Name: own.Name, Ranges: own.Ranges}}, Cluster: []spaceUse{}}, err
	}
	nodes, err := t.Nodes(ctx)
	if err != nil {
		return rangeUse{}, err
	}
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.Name
	}
	return sumRangeUse(nodes, askStatus(ctx, t.Group(names...))), nil
}

func sumRangeUse(nodes []*cluster.Node, answers []nodeAnswer) rangeUse {
	use := rangeUse{Nodes: []nodeRanges{}, Cluster: []spaceUse{}}
	var cidrs, taken []netip.Prefix
	for i, n := range nodes {
		row := nodeRanges{Name: n.Name, Ranges: []status.Range{}, Error: answers[i].Error}
		if s := answers[i].Status; s != nil {
			row.Ranges = s.Ranges
			cidrs = append(cidrs, s.ClusterCIDRs...)
			for _, service := range s.Services {
				taken = append(taken, service.Prefix)
			}
		} else {
			for _, r := range n.AllRanges() {
				row.Ranges = append(row.Ranges, status.Range{Range: r, Extra: !slices.Contains(n.Ranges, r)})
			}
		}
		if n.Announcement != nil {
			cidrs = append(cidrs, n.Announcement.ClusterCIDRs...)
		}
		taken = append(taken, n.AllRanges()...)
		use.Nodes = append(use.Nodes, row)
	}
	slices.SortFunc(cidrs, netip.Prefix.Compare)
	for _, cidr := range slices.Compact(cidrs) {
		use.Cluster = append(use.Cluster, sumSpace(cidr, use.Nodes, taken))
	}
	return use
}

func sumSpace(cidr netip.Prefix, nodes []nodeRanges, taken []netip.Prefix) spaceUse {
	s := spaceUse{CIDR: cidr, PrefixLength: cidr.Bits()}
	nodesOfSize := map[int]int{}
	for _, n := range nodes {
		for _, r := range n.Ranges {
			if bits := r.Range.Bits(); !r.Extra && r.Range.Addr().Is6() == cidr.Addr().Is6() {
				nodesOfSize[bits]++
				if bits >= cidr.Bits() && nodesOfSize[bits] > nodesOfSize[s.PrefixLength] {
					s.PrefixLength = bits
				}
			}
			if plan.Within(r.Range, []netip.Prefix{cidr}) {
				s.Ranges++
				s.Used += r.Used
				s.ForNodes = s.ForNodes || !r.Extra
			}
		}
	}
	var unused netipx.IPSetBuilder
	unused.AddPrefix(cidr)
	for _, r := range taken {
		unused.RemovePrefix(r)
	}
	free, _ := unused.IPSet() // the prefixes are valid
	for _, block := range free.Prefixes() {
		if spare := s.PrefixLength - block.Bits(); spare >= 0 {
			s.Room += 1 << min(spare, 48) // far past any cluster, and the sum cannot overflow
		}
	}
	return s
}

func showRanges(p *page, use rangeUse) {
	p.row("NODE", "RANGE", "USED", "FREE", "STATE")
	for _, n := range use.Nodes {
		for _, r := range n.Ranges {
			used, free, state := fmt.Sprint(r.Used), amount(r.Free), rangeState(r)
			if n.Error != "" {
				used, free, state = "", "", cell{warning, "no answer"}
			}
			p.cells(append(plainCells(n.Name, r.Range.String(), used, free), state)...)
		}
	}
	p.gap()
	if len(use.Cluster) == 0 {
		p.line(plain, "The cluster's room shows when all nodes are asked, and the daemons have a --cluster-cidr.")
		return
	}
	p.row("CLUSTER CIDR", "RANGES", "USED", "ROOM FOR")
	for _, s := range use.Cluster {
		what := "ranges"
		if s.ForNodes {
			what = "nodes"
		}
		room := fmt.Sprintf("%s more %s of size /%d", amount(s.Room), what, s.PrefixLength)
		p.row(s.CIDR.String(), fmt.Sprint(s.Ranges), fmt.Sprint(s.Used), room)
	}
}

func rangeState(r status.Range) cell {
	switch {
	case !r.Served:
		return cell{bad, "refused"}
	case r.Closed:
		return cell{warning, "extra, takes no new pod"}
	case r.Extra:
		return cell{plain, "extra"}
	}
	return cell{plain, "podCIDR"}
}

// fullRanges returns the podCIDRs in whose family no range has a free address.
func fullRanges(ranges []status.Range) (full []netip.Prefix) {
	for _, own := range ranges {
		hasRoom := func(r status.Range) bool {
			return r.Range.Addr().Is6() == own.Range.Addr().Is6() && r.Served && !r.Closed && r.Free > 0
		}
		if own.Served && !own.Extra && !slices.ContainsFunc(ranges, hasRoom) {
			full = append(full, own.Range)
		}
	}
	return full
}
