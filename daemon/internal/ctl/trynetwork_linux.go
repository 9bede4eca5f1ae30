package ctl

import (
	"cmp"
	"encoding/json"
	"os"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/inpod"
)

func init() { register(tryNetworkCommand) }

func tryNetworkCommand() *cobra.Command {
	return &cobra.Command{
		Use: inpod.Command + " [HOST:PORT]", Short: "Be the real pod of \"podwayctl check\"",
		Hidden: true, Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			outcome, err := inpod.Try(cmd.Context(), cmp.Or(args...))
			if err != nil {
				return err
			}
			message, err := json.Marshal(outcome)
			if err != nil {
				return err
			}
			return os.WriteFile(corev1.TerminationMessagePathDefault, message, 0o644)
		},
	}
}
