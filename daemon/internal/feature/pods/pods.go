// Package pods repairs what the plugin made for the node's pods: their links,
// routes and the table owned.PodsTable. It also deletes the links that DEL hands
// over. It never enters a pod's namespace.
package pods

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/fsnotify/fsnotify"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/source/kernelwatch"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/owned"
)

// RepairFailed is the problem of an attachment that could not be repaired.
const RepairFailed problem.Kind = "PodRepairFailed"

// Inputs are what the feature needs of the daemon and of other features.
type Inputs struct {
	Node     *feature.Node
	Network  *wake.Value[plan.Network]
	TakeOver *feature.TakeOver
}

// Feature is the care of attachments, which is always on.
type Feature struct{ Inputs }

// New touches nothing.
func New(in Inputs) *Feature { return &Feature{in} }

// Start adds the part.
func (f *Feature) Start(ctx context.Context) error {
	node := f.Node
	store := attachment.Open(node.Folders.Data)
	store.SysctlDir = string(node.Folders.Sysctls)
	spec := reconcile.Spec{
		Name: "pods", Failure: RepairFailed, Gather: kernelwatch.PodGather, After: f.TakeOver.AfterAdoption(),
	}
	// One attachment that cannot be repaired must not keep the node from taking pods, so it is no error.
	runner := node.AddBeforePods(spec, reconcile.Func(func(context.Context, bool) (reconcile.Result, error) {
		repaired, err := store.Repair()
		result := reconcile.Result{Wrote: repaired, Writes: len(repaired), Retry: err != nil}
		result.Report(RepairFailed, err)
		return result, nil
	}))

	leaving := wake.New()
	attachment.DeleteLeaving(ctx, leaving)
	node.Kernel.OnPods(func(event kernelwatch.PodEvent) {
		switch event {
		case kernelwatch.PodDamaged:
			runner.Disturbed()
		case kernelwatch.PodLeaving:
			leaving.Raise()
		}
	})
	node.Kernel.OnNetwork(func(e kernelwatch.Event) {
		if replacesPodRoute(e, f.Network.Get()) {
			runner.Disturbed()
		}
	})
	node.Kernel.OnTable(owned.PodsTable, runner.Damaged)
	node.Files.OnFolder(node.Folders.Data, func(e fsnotify.Event) {
		if filepath.Base(e.Name) == owned.StoreFolder && !e.Has(fsnotify.Create) {
			runner.Disturbed()
		}
	})
	return nil
}

// replacesPodRoute recognises another program's route to one address of this node's ranges.
func replacesPodRoute(e kernelwatch.Event, network *plan.Network) bool {
	const protocolAt = 5
	if e.Kind != unix.RTM_NEWROUTE || network == nil || e.Body[protocolAt] == unix.RTPROT_KERNEL {
		return false
	}
	route, ours := rtnl.ParseRoute(e.Body)
	if ours || route.Table != unix.RT_TABLE_MAIN || !route.Dst.IsSingleIP() {
		return false
	}
	return slices.ContainsFunc(network.Local.Serves, route.Dst.Overlaps)
}

// Remove deletes the pods' links, which take their routes, qdiscs and programs with them, and then the table.
func Remove(feature.Folders) ([]string, error) {
	links, err := removeLinks()
	if err != nil {
		return links, fmt.Errorf("%w: %w", feature.ErrPodsRemain, err)
	}
	table, err := feature.RemoveTable(owned.PodsTable)
	return append(links, table...), err
}

func removeLinks() (removed []string, err error) {
	links, err := nlsock.Retry(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("listing links: %w", err)
	}
	for _, link := range links {
		name := link.Attrs().Name
		if !owned.IsPodLink(name) || link.Type() != "veth" && link.Type() != "ifb" {
			continue
		}
		deleteErr := netlink.LinkDel(link)
		if deleteErr == nil {
			removed = append(removed, "link "+name)
		} else if !errors.Is(deleteErr, unix.ENODEV) {
			err = errors.Join(err, fmt.Errorf("deleting link %s, which takes root: %w", name, deleteErr))
		}
	}
	return removed, err
}
