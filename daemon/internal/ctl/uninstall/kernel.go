package uninstall

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/fastpath"
	"github.com/podway/podway/daemon/internal/feature/hostfw"
	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/source/host"
	"github.com/podway/podway/internal/kernel/nft"
	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/owned"
)

// kernel removes the pods' links before the tables, so that no pod runs
// without its policy, and no pod packet leaves in clear.
func (r *removal) kernel() error {
	if err := r.links(); err != nil {
		return err
	}
	return errors.Join(r.fastPath(), r.routes(), host.OpenSysctls(r.SysctlDir, r.DataDir).RestoreFilters(), r.tables(),
		r.acceptRules())
}

func isOwn(link netlink.Link) bool {
	name := link.Attrs().Name
	return host.IsOwn(name) && (!host.IsPodLink(name) || link.Type() == "veth" || link.Type() == "ifb")
}

// links takes with them the routes, neighbours, qdiscs and programs on them.
func (r *removal) links() error {
	links, err := nlsock.Retry(netlink.LinkList)
	if err != nil {
		return fmt.Errorf("listing links: %w", err)
	}
	for _, link := range links {
		if !isOwn(link) {
			continue
		}
		if deleteErr := netlink.LinkDel(link); deleteErr == nil {
			r.note("link %s", link.Attrs().Name)
		} else if !errors.Is(deleteErr, unix.ENODEV) {
			err = errors.Join(err, fmt.Errorf("deleting link %s, which takes root: %w", link.Attrs().Name, deleteErr))
		}
	}
	return err
}

func (r *removal) fastPath() error {
	table, path := nft.NewWriter(owned.FastPathTable), fastpath.New(r.SysctlDir)
	defer table.Close()
	defer path.Close()
	existed, _ := table.Exists() // Remove meets the same error
	err := path.Remove()
	if existed && err == nil {
		r.note("eBPF programs and nftables table inet %s", owned.FastPathTable)
	}
	return err
}

func (r *removal) routes() error {
	kernel, err := route.Open()
	if err != nil {
		return err
	}
	defer kernel.Close()
	outcome, err := kernel.Apply(route.Links{}, slices.Values([]route.State{}))
	if outcome.Writes > 0 {
		r.note("%d routes and routing rules of protocol %d", outcome.Writes, owned.Protocol)
	}
	return errors.Join(append(outcome.Refused, err)...)
}

func (r *removal) tables() (err error) {
	for _, name := range []string{owned.PolicyTable, owned.PodsTable, owned.NodeTable} {
		table := nft.NewWriter(name)
		existed, deleteErr := table.Delete()
		table.Close()
		if err = errors.Join(err, deleteErr); existed && deleteErr == nil {
			r.note("nftables table inet %s", name)
		}
	}
	return err
}

func (r *removal) acceptRules() error {
	chains, err := hostfw.Remove()
	for _, chain := range chains {
		r.note("accept rules in the %s", chain)
	}
	return err
}
