package allocator

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/controller/space"
	"github.com/podway/podway/daemon/internal/controller/task"
	"github.com/podway/podway/daemon/internal/reconcile"
)

// Task gives Nodes their podCIDRs. --cluster-cidr turns it on.
type Task struct{ bitsV4, bitsV6 int }

// Flags defines the ranges' sizes.
func (t *Task) Flags(flags *pflag.FlagSet) {
	flags.IntVar(&t.bitsV4, "prefix-length-ipv4", 24, "the size of a node's IPv4 range")
	flags.IntVar(&t.bitsV6, "prefix-length-ipv6", 64, "the size of a node's IPv6 range")
}

// Check refuses sizes that do not suit the cluster CIDRs.
func (t *Task) Check(settings task.Settings) (on bool, err error) {
	_, err = t.ledger(settings)
	return len(settings.ClusterCIDRs) > 0, err
}

// Start adds the part.
func (t *Task) Start(_ context.Context, term *task.Term) {
	book, _ := t.ledger(term.Settings) // Check has passed
	runner := term.Parts.Add(reconcile.Spec{Name: "ranges", Failure: assignmentFailed}, &assigner{term, book})
	term.Cluster.OnChange(runner.Wake)
}

func (t *Task) ledger(settings task.Settings) (*ledger, error) {
	book := &ledger{promised: map[string][]netip.Prefix{}, reserved: settings.ServiceCIDRs}
	for _, cidr := range settings.ClusterCIDRs {
		flag, bits := "--prefix-length-ipv4", t.bitsV4
		if cidr.Addr().Is6() {
			flag, bits = "--prefix-length-ipv6", t.bitsV6
		}
		// A range keeps two addresses for itself, so the smallest useful one has four.
		if longest := cidr.Addr().BitLen() - 2; bits < cidr.Bits() || bits > longest {
			return nil, fmt.Errorf("%s %d does not suit --cluster-cidr %s: it must be from %d to %d",
				flag, bits, cidr, cidr.Bits(), longest)
		}
		for _, other := range book.pools {
			if other.CIDR.Addr().Is6() == cidr.Addr().Is6() {
				return nil, fmt.Errorf("--cluster-cidr %s and %s are of one family; give one for each",
					other.CIDR, cidr)
			}
		}
		book.pools = append(book.pools, pool{Space: space.New(cidr), bits: bits})
	}
	return book, nil
}
