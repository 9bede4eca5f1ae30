package attachment

import (
	"fmt"

	"github.com/vishvananda/netlink"

	"github.com/podway/podway/internal/nldump"
)

// Running returns the finished attachments as their links' aliases describe
// them, without the store. The records have no namespace, hostPorts or bandwidth.
func Running() ([]Record, error) {
	links, err := nldump.Retry(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("listing the pods' links: %w", err)
	}
	var records []Record
	for _, link := range links {
		if r, ok := parseAlias(link.Attrs().Alias); ok && r.HostLink == link.Attrs().Name {
			records = append(records, r)
		}
	}
	return records, nil
}
