package ctl

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/reach/session"
	"github.com/podway/podway/daemon/internal/report/status"
)

func init() { register(leasesCommand) }

func leasesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "leases",
		Short:   "Show which pod holds which address",
		Long:    "Shows the addresses of a node's pods, with their links and hostPorts. It needs no daemon.",
		Example: "  podwayctl leases\n  podwayctl leases -n shop --node worker-2 -o json",
		Args:    cobra.NoArgs,
	}
	l := listing[status.Lease]{
		target: listingFlags(cmd), output: outputFlag(cmd), rows: leaseRows,
		headings: []string{"ADDRESSES", "POD", "NETWORK", "CONTAINER", "LINK", "HOST PORTS"},
		optional: []string{"CONTAINER", "NETWORK", "LINK"},
	}
	chosen := namespaceFlags(l.target, "only the pods of this `namespace`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		leases, err := gather(l.target, session.Leases, session.None{}, func(lease status.Lease) bool {
			return chosen.Selects(status.Ref{Namespace: lease.Pod.Namespace})
		})
		if err == nil && len(leases.found) == 0 {
			err = chosen.mustExist(cmd.Context(), leases.nodes)
		}
		if err != nil {
			return err
		}
		return l.show(cmd, leases)
	}
	return cmd
}

func leaseRows(l status.Lease) [][]cell {
	var ports []string
	for _, port := range l.HostPorts {
		ports = append(ports, fmt.Sprintf("%s->%d", port, port.ContainerPort))
	}
	return [][]cell{plainCells(join(l.Addresses), l.Pod.String(), l.Network, fmt.Sprintf("%.15s", l.ContainerID),
		l.Link, strings.Join(ports, ", "))}
}
