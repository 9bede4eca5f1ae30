package ctl

import (
	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(rotateKeyCommand) }

func rotateKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate-key",
		Short: "Replace a node's WireGuard key",
		Long: "Makes the daemon replace its private key and announce the new public key.\n" +
			"With a cluster file, the node is unreachable until you have put that key into the file.",
		Example: "  podwayctl rotate-key\n  podwayctl rotate-key --node worker-2",
		Args:    cobra.NoArgs,
	}
	t, output := targetFlags(cmd), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		key, err := askTarget(cmd.Context(), *t, session.RotateKey, session.None{})
		if err != nil {
			return err
		}
		return show(cmd, output, key, func(p *page, key status.Encryption) {
			p.line(plain, "The new public key is %s", key.PublicKey)
		})
	}
	return cmd
}
