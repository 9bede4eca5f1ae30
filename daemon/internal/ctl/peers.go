package ctl

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(peersCommand) }

func peersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "peers [PEER...]",
		Short: "Show how a node reaches each other node, and why",
		Long: "Shows the path that a node has chosen to each peer's pod ranges.\nExits with 1 if a " +
			"range has no path. \"check\" tries the paths with packets.",
		Example:           "  podwayctl peers\n  podwayctl peers --node worker-1 worker-2 worker-3",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	ask, output := nodeFlags(cmd, session.Peers), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		peers, err := ask(names)
		if err != nil {
			return err
		}
		for _, name := range names {
			if !slices.ContainsFunc(peers, func(p status.Peer) bool { return p.Name == name }) {
				return fmt.Errorf("the node has no peer %q", name)
			}
		}
		if err := show(cmd, output, peers, showPeers); err != nil {
			return err
		}
		return failIf(takesPath(peers, status.NoPath))
	}
	return cmd
}

func takesPath(peers []status.Peer, path status.Path) bool {
	return slices.ContainsFunc(peers, func(p status.Peer) bool {
		return slices.ContainsFunc(p.Ranges, func(r status.PeerRange) bool { return r.Path == path })
	})
}

func showPeers(p *page, peers []status.Peer) {
	encrypted := takesPath(peers, status.Encrypted)
	row := func(name, podRange string, path cell, endpoint, handshake, why string) {
		cells := append(plainCells(name, podRange), path, cell{plain, endpoint})
		if encrypted {
			cells = append(cells, cell{plain, handshake})
		}
		p.cells(append(cells, cell{plain, why})...)
	}
	row("NODE", "POD RANGE", cell{plain, "PATH"}, "ENDPOINT", "HANDSHAKE", "WHY")
	for _, peer := range peers {
		endpoint, _ := peer.Endpoint.MarshalText() // empty if there is none
		if len(peer.Ranges) == 0 {
			row(peer.Name, "", cell{}, string(endpoint), "", "it has no pod range yet")
		}
		for _, r := range peer.Ranges {
			row(peer.Name, r.Range.String(), cell{pathTone(r.Path), string(r.Path)}, string(endpoint),
				ago(peer.LastHandshake), r.Reason+silence[peer.Health])
		}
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
