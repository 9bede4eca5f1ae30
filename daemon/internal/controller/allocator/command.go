package allocator

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/source/kube"
)

type options struct {
	kubeconfig, apiServer, logLevel string
	clusterCIDRs, serviceCIDRs      []string
	bitsV4, bitsV6                  int
}

// Command returns the command "allocate-ranges".
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "allocate-ranges",
		Short: "Give each Node without a pod range a free one",
		Long: "Give each Node without a pod range a free one from --cluster-cidr, clear of service ranges and node " +
			"addresses.\n" +
			"Run one for a cluster, and only where no controller manager assigns ranges.",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "credentials for the API server (default: the pod's own)")
	flags.StringVar(&o.apiServer, "api-server", "", "the API server's real URL")
	flags.StringSliceVar(&o.clusterCIDRs, "cluster-cidr", nil,
		"the range to cut pod ranges from; one for each family, the primary first")
	flags.StringSliceVar(&o.serviceCIDRs, "service-cidr", nil,
		"a range to keep out of, beside the service ranges that the API server knows")
	flags.IntVar(&o.bitsV4, "prefix-length-ipv4", 24, "the size of a node's IPv4 range")
	flags.IntVar(&o.bitsV6, "prefix-length-ipv6", 64, "the size of a node's IPv6 range")
	flags.StringVar(&o.logLevel, "log-level", "info", "debug, info, warn or error")
	return cmd
}

func (o options) run(cmd *cobra.Command) error {
	book, err := o.ledger()
	if err != nil {
		return err
	}
	var level slog.Level
	if level.UnmarshalText([]byte(o.logLevel)) != nil {
		return fmt.Errorf("--log-level %q: must be debug, info, warn or error", o.logLevel)
	}
	config, err := kube.LoadConfig(o.kubeconfig, o.apiServer)
	if err != nil {
		return err
	}
	client, err := kube.NewClient(config)
	if err != nil {
		return err
	}
	run(cmd.Context(), client, book,
		slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level})))
	return nil
}

func (o options) ledger() (*ledger, error) {
	book := &ledger{promised: map[string][]netip.Prefix{}}
	if len(o.clusterCIDRs) == 0 {
		return nil, errors.New("--cluster-cidr is missing; give the range to cut pod ranges from, such as " +
			"10.244.0.0/16")
	}
	for _, text := range o.clusterCIDRs {
		cidr, err := cluster.ParseCIDR(text)
		if err != nil {
			return nil, fmt.Errorf("--cluster-cidr: %w", err)
		}
		flag, bits := "--prefix-length-ipv4", o.bitsV4
		if cidr.Addr().Is6() {
			flag, bits = "--prefix-length-ipv6", o.bitsV6
		}
		// A range keeps two addresses for itself, so the smallest useful one has four.
		if longest := cidr.Addr().BitLen() - 2; bits < cidr.Bits() || bits > longest {
			return nil, fmt.Errorf("%s %d does not suit --cluster-cidr %s: it must be from %d to %d",
				flag, bits, cidr, cidr.Bits(), longest)
		}
		for _, other := range book.pools {
			if other.cidr.Addr().Is6() == cidr.Addr().Is6() {
				return nil, fmt.Errorf("--cluster-cidr %s and %s are of one family; give one for each",
					other.cidr, cidr)
			}
		}
		book.pools = append(book.pools, pool{cidr: cidr, bits: bits, next: cidr.Addr()})
	}
	for _, text := range o.serviceCIDRs {
		cidr, err := cluster.ParseCIDR(text)
		if err != nil {
			return nil, fmt.Errorf("--service-cidr: %w", err)
		}
		book.reserved = append(book.reserved, cidr)
	}
	return book, nil
}
