package enforce

import (
	"errors"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/owned"
)

// podLister lists the node's pods. A pod that drops off the list loses its
// isolation, so one stays on it while its link exists, whatever befalls its record.
type podLister struct {
	store *attachment.Store
	// last is what the previous list held, once started is set.
	last    []attachment.Record
	started bool
}

func (l *podLister) list() (attachments []policy.Attachment, err error) {
	if !l.started {
		if l.last, err = attachment.Running(); err != nil {
			return nil, err
		}
		l.started = true
	}
	records, err := l.store.List()
	if err != nil {
		return nil, err
	}
	for _, old := range l.last {
		if !slices.ContainsFunc(records, func(now attachment.Record) bool { return now.HostLink == old.HostLink }) {
			if _, err := netlink.LinkByName(old.HostLink); !errors.As(err, &netlink.LinkNotFoundError{}) {
				records = append(records, old)
			}
		}
	}
	l.last = records
	for _, record := range records {
		if record.Network == owned.Network {
			attachments = append(attachments, policy.Attachment{
				Link: record.HostLink, Addrs: record.Addrs,
				Pod: policy.Ref{Namespace: record.Pod.Namespace, Name: record.Pod.Name}, UID: record.Pod.UID,
			})
		}
	}
	return attachments, nil
}
