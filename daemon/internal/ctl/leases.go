package ctl

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(leasesCommand) }

func leasesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "leases",
		Short:   "Show which pod holds which address on a node",
		Long:    "Shows the addresses of a node's pods, with their links and hostPorts. It needs no daemon.",
		Example: "  podwayctl leases\n  podwayctl leases --node worker-2 -o json",
		Args:    cobra.NoArgs,
	}
	ask, output := nodeFlags(cmd, session.Leases), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		leases, err := ask(session.None{})
		if err != nil {
			return err
		}
		return show(cmd, output, leases, showLeases)
	}
	return cmd
}

func showLeases(p *page, leases []status.Lease) {
	p.row("ADDRESSES", "POD", "NETWORK", "CONTAINER", "LINK", "HOST PORTS")
	for _, l := range leases {
		var ports []string
		for _, port := range l.HostPorts {
			ports = append(ports, fmt.Sprintf("%s->%d", port, port.ContainerPort))
		}
		p.row(join(l.Addresses), l.Pod.String(), l.Network, fmt.Sprintf("%.15s", l.ContainerID), l.Link,
			strings.Join(ports, ", "))
	}
}
