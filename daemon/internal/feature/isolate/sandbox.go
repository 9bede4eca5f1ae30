package isolate

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/attachment"
)

// sandbox is an attachment whose veth exists.
type sandbox struct {
	attachment.Record
	// index is the veth's.
	index int
}

func (s sandbox) ref() status.Ref { return status.Ref{Namespace: s.Pod.Namespace, Name: s.Pod.Name} }

// attachments returns those in the store, and those that only the kernel still knows.
func attachments(store *attachment.Store) ([]attachment.Record, error) {
	records, err := store.List()
	if err != nil {
		return nil, err
	}
	running, err := attachment.Running()
	if err != nil {
		return nil, fmt.Errorf("listing the pods' links: %w", err)
	}
	for _, r := range running {
		if !slices.ContainsFunc(records, func(stored attachment.Record) bool { return stored.HostLink == r.HostLink }) {
			records = append(records, r)
		}
	}
	return records, nil
}

// sandboxesOf returns the wanted attachments, without those whose veth is gone or not made yet.
func sandboxesOf(records []attachment.Record, wanted func(attachment.Record) bool) (found []sandbox, err error) {
	for _, r := range records {
		if !wanted(r) {
			continue
		}
		veth, err := netlink.LinkByName(r.HostLink)
		if errors.As(err, new(netlink.LinkNotFoundError)) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("finding the link %s: %w", r.HostLink, err)
		}
		found = append(found, sandbox{r, veth.Attrs().Index})
	}
	return found, nil
}
