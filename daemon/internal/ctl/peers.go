package ctl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(peersCommand) }

func peersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "peers [PEER...]",
		Short: "Show how a node reaches each other node, and why",
		Long: "Shows the path that a node has chosen to each peer's pod ranges.\nExits with 1 if a " +
			"range has no path. \"check\" tries the paths with packets.",
		Example: "  podwayctl peers\n  podwayctl peers --node worker-1 worker-2 worker-3",
	}
	l := listing[status.Peer]{target: listingFlags(cmd), output: outputFlag(cmd)}
	cmd.ValidArgsFunction = nodeNames(l.Access)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		peers, err := gather(l.target, session.Peers, names, func(status.Peer) bool { return true })
		if err != nil {
			return err
		}
		for _, name := range names {
			if !peers.has(func(p status.Peer) bool { return p.Name == name }) {
				return errors.Join(peers.failure, fmt.Errorf("there is no peer %q", name))
			}
		}
		l.headings, l.rows = peerColumns(peers.has(takesPath(status.Encrypted)))
		return cmp.Or(l.show(cmd, peers), failIf(peers.has(takesPath(status.NoPath))))
	}
	return cmd
}

func takesPath(path status.Path) func(status.Peer) bool {
	return func(p status.Peer) bool {
		return slices.ContainsFunc(p.Ranges, func(r status.PeerRange) bool { return r.Path == path })
	}
}

func peerColumns(encrypted bool) (headings []string, rows func(status.Peer) [][]cell) {
	headings = []string{"NODE", "POD RANGE", "PATH", "ENDPOINT", "WHY"}
	if encrypted {
		headings = []string{"NODE", "POD RANGE", "PATH", "ENDPOINT", "HANDSHAKE", "WHY"}
	}
	return headings, func(peer status.Peer) (rows [][]cell) {
		endpoint, _ := peer.Endpoint.MarshalText() // empty if there is none
		add := func(podRange string, path cell, why string) {
			row := append(plainCells(peer.Name, podRange), path, cell{plain, string(endpoint)})
			if encrypted {
				row = append(row, cell{plain, ago(peer.LastHandshake)})
			}
			rows = append(rows, append(row, cell{plain, why}))
		}
		if len(peer.Ranges) == 0 {
			add("", cell{}, "it has no pod range yet")
		}
		for _, r := range peer.Ranges {
			add(r.Range.String(), cell{pathTone(r.Path), string(r.Path)}, r.Reason+silence[peer.Health])
		}
		return rows
	}
}

// silence is added to the reason of a peer that does not answer its probes.
var silence = map[status.PeerHealth]string{
	status.PeerCut:  "; CUT: the node is up, and the path does not work",
	status.PeerDown: "; DOWN: the node does not answer",
}

func pathTone(path status.Path) tone {
	if path == status.NoPath {
		return bad
	}
	return good
}

func ago(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return max(time.Since(t), 0).Round(time.Second).String() + " ago"
}
